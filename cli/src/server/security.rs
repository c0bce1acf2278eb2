//! The flags that secure a scheduler or an executor, and the ports that they allow.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use tokio::process::Command;
use volley_net::{Listener, Secret, Tls, TlsFiles};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Security")]
pub struct SecurityFlags {
    /// File with the secret that schedulers and executors share [default with --users: `secret` in
    /// the state folder, made if it is missing]
    #[arg(long, value_name = "FILE")]
    pub secret_file: Option<PathBuf>,
    /// PEM certificate chain, which turns on TLS for every port
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// PEM private key of --tls-cert [default: in the same file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// PEM certificates that may sign those of the cluster's other processes [default: the system's]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Name that the certificates of the cluster's other processes must have [default: their host]
    #[arg(long, value_name = "NAME")]
    tls_name: Option<String>,
    /// PEM certificates, one of which must have signed a certificate of every caller on --bind
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Listen beyond this machine even without authentication or TLS
    #[arg(long)]
    insecure: bool,
}

/// The bound ports of a scheduler or an executor.
pub struct Sockets {
    pub grpc: Listener,
    pub http: Option<Listener>,
    /// Both addresses with their real ports, the first one unlabelled.
    pub addresses: String,
}

impl SecurityFlags {
    fn key(&self) -> Option<PathBuf> {
        self.tls_key.clone().or(self.tls_cert.clone())
    }

    fn tls_files(&self) -> Result<TlsFiles> {
        let needs_certificate = self.tls_key.is_some() || self.tls_client_ca.is_some();
        ensure!(
            self.tls_cert.is_some() || !needs_certificate,
            "--tls-key and --tls-client-ca need --tls-cert"
        );
        Ok(TlsFiles {
            identity: self.tls_cert.clone().zip(self.key()),
            ca: self.tls_ca.clone(),
            server_name: self.tls_name.clone(),
        })
    }

    pub fn tls(&self) -> Result<Tls> {
        Ok(self.tls_files()?.for_dialling()?)
    }

    pub fn secret(&self) -> Result<Option<Secret>> {
        Ok(self.secret_file.as_deref().map(Secret::read).transpose()?)
    }

    /// Those that no query may read.
    pub fn private_files(&self) -> Result<Vec<PathBuf>> {
        let files = self.secret_file.clone().into_iter().chain(self.key());
        Ok(files.map(std::path::absolute).collect::<Result<_, _>>()?)
    }

    /// `authentication` is the flag that this kind of process needs for it, and whether it is given.
    pub async fn bind(
        &self,
        grpc: &str,
        http: Option<&str>,
        authentication: (&str, bool),
    ) -> Result<Sockets> {
        let files = self.tls_files()?;
        let grpc = Listener::tcp(grpc, files.for_listening(self.tls_client_ca.as_deref())?).await?;
        let http = match http {
            // A probe has no certificate to show.
            Some(address) => Some(Listener::tcp(address, files.for_listening(None)?).await?),
            None => None,
        };
        let needs = [authentication, ("--tls-cert", grpc.has_tls())].into_iter();
        let missing = Vec::from_iter(
            needs
                .filter(|(_, is_given)| !is_given)
                .map(|(flag, _)| flag),
        );
        let bound = http.iter().chain([&grpc]).filter_map(Listener::address);
        if let Some(open) = bound.rev().find(|it| !it.ip().to_canonical().is_loopback())
            && !missing.is_empty()
        {
            let missing = missing.join(" and ");
            match self.insecure {
                true => tracing::warn!("{open} is open beyond this machine without {missing}"),
                false => bail!(
                    "{open} is open beyond this machine, which needs {missing}; --insecure does without"
                ),
            }
        }
        let mut addresses = grpc.url().to_owned();
        if let Some(bound) = http.as_ref().and_then(Listener::address) {
            let scheme = if grpc.has_tls() { "https" } else { "http" };
            addresses += &format!("  HTTP: {scheme}://{bound}");
        }
        Ok(Sockets {
            grpc,
            http,
            addresses,
        })
    }

    /// Gives an executor on this machine the same secret and certificates.
    pub fn pass_on(&self, executor: &mut Command) {
        let name = self.tls_name.clone().map(PathBuf::from);
        for (flag, value) in [
            ("--secret-file", &self.secret_file),
            ("--tls-cert", &self.tls_cert),
            ("--tls-key", &self.tls_key),
            ("--tls-ca", &self.tls_ca),
            ("--tls-client-ca", &self.tls_client_ca),
            ("--tls-name", &name),
        ] {
            if let Some(value) = value {
                executor.arg(flag).arg(value);
            }
        }
    }
}
