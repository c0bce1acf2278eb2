//! The folder in which a scheduler keeps what must outlive it, as versioned JSON documents.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Raise this, and migrate older documents in `load`, whenever a stored type changes shape.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Document<T> {
    format_version: u32,
    content: T,
}

#[derive(Debug)]
pub struct StateFolder {
    path: PathBuf,
    /// Two schedulers on one folder would overwrite each other's changes.
    _lock: File,
}

impl StateFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let lock = || {
            fs::create_dir_all(path)?;
            let lock = File::create(path.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => Ok(lock),
                Err(TryLockError::WouldBlock) => {
                    Err(io::Error::other("another scheduler is using it"))
                }
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        Ok(Self {
            _lock: lock().map_err(naming("open the state folder", path))?,
            path: path.to_owned(),
        })
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let path = self.path.join(name);
        let load = || {
            let json = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                read => read?,
            };
            let document: Document<serde_json::Value> = serde_json::from_slice(&json)?;
            if document.format_version != FORMAT_VERSION {
                return Err(io::Error::other(format!(
                    "it has format version {}, and this Volley reads {FORMAT_VERSION}",
                    document.format_version
                )));
            }
            Ok(Some(serde_json::from_value(document.content)?))
        };
        load().map_err(naming("read", &path))
    }

    pub fn save<T: Serialize>(&self, name: &str, content: &T) -> io::Result<()> {
        let json = serde_json::to_vec_pretty(&Document {
            format_version: FORMAT_VERSION,
            content,
        })?;
        replace_file(&self.path.join(name), &json)
    }
}

/// Replaces the file whole: a crash leaves the old one or the new. It keeps the old one's mode, and
/// a first one can be read by its owner alone.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let replace = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().ok_or(ErrorKind::InvalidFilename)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    replace().map_err(naming("write", path))
}

fn naming(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        let message = format!("cannot {action} {}: {error}", path.display());
        io::Error::new(error.kind(), message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_scheduler_at_a_time_sees_what_the_last_saved() {
        let folder = tempfile::tempdir().unwrap();
        let first = StateFolder::open(folder.path()).unwrap();
        assert_eq!(first.load::<u32>("n.json").unwrap(), None);
        first.save("n.json", &7).unwrap();
        let refusal = StateFolder::open(folder.path()).unwrap_err().to_string();
        assert!(refusal.contains("another scheduler"), "{refusal}");
        drop(first);
        let second = StateFolder::open(folder.path()).unwrap();
        assert_eq!(second.load("n.json").unwrap(), Some(7));
    }

    #[test]
    fn a_later_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let later = r#"{"format_version": 2, "content": 7}"#;
        fs::write(folder.path().join("n.json"), later).unwrap();
        let state = StateFolder::open(folder.path()).unwrap();
        let refusal = state.load::<u32>("n.json").unwrap_err().to_string();
        assert!(refusal.contains("format version 2"), "{refusal}");
    }
}
