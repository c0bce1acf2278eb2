//! Bearer tokens: a sealed [`Login`] and, after a dot, the state of a session if there is one.

use std::time::SystemTime;

use tonic::Status;
use tonic::metadata::MetadataMap;
use volley_proto::Login;

use crate::{Purpose, Secret};

pub const AUTHORIZATION: &str = "authorization";

/// What follows `scheme` in the request's `authorization` header.
pub fn credentials<'a>(request: &'a MetadataMap, scheme: &str) -> Option<&'a str> {
    request.get_all(AUTHORIZATION).iter().find_map(|header| {
        let (given, credentials) = header.to_str().ok()?.split_once(' ')?;
        given
            .eq_ignore_ascii_case(scheme)
            .then(|| credentials.trim())
    })
}

/// The login and the session in the request's token.
pub fn parts(request: &MetadataMap) -> Option<(&str, &str)> {
    let token = credentials(request, "Bearer")?;
    Some(token.split_once('.').unwrap_or((token, "")))
}

/// The login in the request's token, if the cluster signed it and it has not expired.
pub fn login(request: &MetadataMap, secret: &Secret) -> Result<Login, Status> {
    let refuse = Status::unauthenticated;
    let (sealed, _) = parts(request)
        .ok_or_else(|| refuse("this server needs a user and a password, or a token"))?;
    let login: Login = secret
        .open_text(Purpose::Login, sealed)
        .ok_or_else(|| refuse("the token was not issued by this cluster"))?;
    match login.expires_at > unix_seconds() {
        true => Ok(login),
        false => Err(refuse("the token has expired; log in again")),
    }
}

pub fn unix_seconds() -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed();
    now.unwrap_or_default().as_secs()
}
