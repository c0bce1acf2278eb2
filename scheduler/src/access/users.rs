//! The file of users, with their roles and the hashes of their passwords.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use serde::{Deserialize, Serialize};
use volley_net::token::unix_seconds;
use volley_net::{Purpose, Secret};
use volley_proto::Login;

use super::Role;

/// Raise this, and migrate older files in `parse`, whenever the file changes shape.
const FORMAT_VERSION: u32 = 1;
const MAX_NAME_BYTES: usize = 128;
const MIN_PASSWORD_CHARACTERS: usize = 8;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Users {
    format_version: u32,
    #[serde(default, rename = "users")]
    pub accounts: BTreeMap<String, Account>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub role: Role,
    /// Argon2, as a PHC string.
    password_hash: String,
}

impl Account {
    pub fn new(role: Role, password: &str) -> io::Result<Self> {
        if password.chars().count() < MIN_PASSWORD_CHARACTERS {
            let message = format!("a password takes at least {MIN_PASSWORD_CHARACTERS} characters");
            return Err(io::Error::other(message));
        }
        let hash = Argon2::default().hash_password(password.as_bytes());
        let password_hash = hash.map_err(io::Error::other)?.to_string();
        Ok(Self {
            role,
            password_hash,
        })
    }

    pub(super) fn has_password(&self, password: &[u8]) -> bool {
        let hash = PasswordHash::new(&self.password_hash);
        hash.is_ok_and(|hash| Argon2::default().verify_password(password, &hash).is_ok())
    }

    pub(super) fn password_mark(&self, secret: &Secret) -> Vec<u8> {
        secret.sign(Purpose::Password, self.password_hash.as_bytes())
    }

    /// A bearer token of this account, whose name is `user`.
    pub fn token(&self, user: &str, secret: &Secret, lifetime: Duration) -> String {
        let login = Login {
            user: user.to_owned(),
            password_mark: self.password_mark(secret).into(),
            expires_at: unix_seconds().saturating_add(lifetime.as_secs()),
        };
        secret.seal_text(Purpose::Login, &login)
    }
}

impl Default for Users {
    fn default() -> Self {
        Self {
            format_version: FORMAT_VERSION,
            accounts: BTreeMap::new(),
        }
    }
}

impl Users {
    pub fn read(path: &Path) -> io::Result<Self> {
        let users = std::fs::read_to_string(path).and_then(|text| Self::parse(&text));
        users.map_err(|it| {
            io::Error::new(it.kind(), format!("cannot read {}: {it}", path.display()))
        })
    }

    fn parse(text: &str) -> io::Result<Self> {
        // The library's own message quotes the line, which may hold a hash.
        let users: Self =
            toml::from_str(text).map_err(|it| io::Error::other(it.message().to_owned()))?;
        users.check().map_err(io::Error::other)?;
        Ok(users)
    }

    fn check(&self) -> Result<(), String> {
        if self.format_version != FORMAT_VERSION {
            let found = self.format_version;
            return Err(format!(
                "it has format version {found}, and this Volley reads {FORMAT_VERSION}"
            ));
        }
        for (name, account) in &self.accounts {
            // A colon ends the name in a login.
            let is_odd = name.contains(|it: char| it == ':' || it.is_control());
            if is_odd || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
                return Err(format!(
                    "{name:?} cannot name a user: that takes 1 to {MAX_NAME_BYTES} bytes, and no \
                     colon or control character"
                ));
            }
            if PasswordHash::new(&account.password_hash).is_err() {
                return Err(format!(
                    "the password_hash of {name} is none; `volley user add` makes one"
                ));
            }
        }
        Ok(())
    }

    /// Replaces the file whole. A new one can be read by its owner alone.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        self.check().map_err(io::Error::other)?;
        let text = toml::to_string(self).map_err(io::Error::other)?;
        volley_storage::replace_file(path, text.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_the_first_format_opens_and_a_faulty_one_names_its_fault() {
        let hash = "$argon2id$v=19$m=19456,t=2,p=1$o9mwoDw4pFAb6P0vrizuJQ$9lPhha1ZL3dNKYbjEbSPaAMknexBeYIBiuZXPA/67M4";
        let file =
            format!("format_version = 1\n[users.ann]\nrole = 'write'\npassword_hash = '{hash}'\n");
        let ann = &Users::parse(&file).unwrap().accounts["ann"];
        assert_eq!(ann.role, Role::Write);
        assert!(ann.has_password(b"ann-password") && !ann.has_password(b"ann-passwore"));
        for (from, to, cause) in [
            ("= 1", "= 2", "format version 2"),
            ("'write'", "'root'", "unknown variant `root`"),
            (hash, "ann-password", "password_hash of ann"),
            ("users.ann", "users.'a:b'", "cannot name a user"),
        ] {
            let error = Users::parse(&file.replace(from, to))
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.contains(cause) && !error.contains("ann-password"),
                "{error}"
            );
        }
    }
}
