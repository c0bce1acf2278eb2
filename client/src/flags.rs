//! Command-line flags that say as whom to connect. No flag takes a secret, which `ps` would show.

use std::path::{Path, PathBuf};

use crate::{ConnectOptions, Error, Result, TlsFiles};

/// Flatten these into a `clap` command.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Login and TLS")]
pub struct ConnectFlags {
    /// User to log in as; the password comes from --password-file, VOLLEY_PASSWORD or the terminal
    #[arg(long, value_name = "NAME", conflicts_with = "token_file")]
    user: Option<String>,
    /// File that holds the user's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// File that holds a token to log in with [default: the token in VOLLEY_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// PEM certificates that may sign the server's [default: the system's]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Name that the server's certificate must have [default: the host in the URL]
    #[arg(long, value_name = "NAME")]
    tls_name: Option<String>,
    /// PEM certificate to show to a server that asks for one
    #[arg(long, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// PEM private key of --client-cert [default: in the same file]
    #[arg(long, value_name = "FILE")]
    client_key: Option<PathBuf>,
    /// Send the password or the token to another machine even without TLS
    #[arg(long)]
    insecure: bool,
}

impl ConnectFlags {
    /// Reads the files, and asks on the terminal for a password that is not given.
    pub fn options(&self, urls: &str) -> Result<ConnectOptions> {
        let key = |cert: &PathBuf| self.client_key.as_ref().unwrap_or(cert).clone();
        let options = ConnectOptions::new(urls)
            .insecure(self.insecure)
            .tls(TlsFiles {
                identity: self
                    .client_cert
                    .as_ref()
                    .map(|cert| (cert.clone(), key(cert))),
                ca: self.tls_ca.clone(),
                server_name: self.tls_name.clone(),
            });
        let Some(user) = &self.user else {
            return Ok(match secret(self.token_file.as_deref(), "VOLLEY_TOKEN")? {
                Some(token) => options.token(&token),
                None => options,
            });
        };
        let password = match secret(self.password_file.as_deref(), "VOLLEY_PASSWORD")? {
            Some(password) => password,
            None => rpassword::prompt_password(format!("Password for {user}: ")).map_err(|_| {
                Error::options("there is no terminal to ask for the password on; give --password-file or VOLLEY_PASSWORD")
            })?,
        };
        Ok(options.password(user, &password))
    }
}

/// The first line of `file`, or else `variable`.
fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let Some(file) = file else {
        return Ok(std::env::var(variable).ok().filter(|it| !it.is_empty()));
    };
    let text = std::fs::read_to_string(file);
    let text =
        text.map_err(|error| Error::options(format!("cannot read {}: {error}", file.display())))?;
    Ok(Some(text.lines().next().unwrap_or_default().to_owned()))
}
