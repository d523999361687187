//! Where the database is, and how its certificate is checked.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Error;

pub(crate) struct Address {
    pub config: Config,
    /// A file of certificates to trust instead of the system's.
    authorities: Option<String>,
}

impl Address {
    /// TLS is either off or fully checked, since an unchecked certificate protects no password.
    pub fn parse(url: &str) -> Result<Self, Error> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        // The client knows neither `verify-full` nor `sslrootcert`, which providers put in their URLs.
        let (mut mode, mut authorities, mut others) = (None, None, Vec::new());
        for option in query.split('&').filter(|it| !it.is_empty()) {
            match option.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => mode = mode.or(Some("require")),
                Some(("sslrootcert", file)) => {
                    authorities = Some(
                        percent_encoding::percent_decode_str(file)
                            .decode_utf8_lossy()
                            .into_owned(),
                    );
                }
                _ => others.push(option),
            }
        }
        let parsed = format!("{base}?{}", others.join("&"))
            .parse::<Config>()
            .ok();
        let is_usable = |it: &Config| base.starts_with("postgres") && !it.get_hosts().is_empty();
        let mut config = parsed.filter(is_usable).ok_or(Error::InvalidUrl)?;
        let is_local = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().is_empty();
        config.application_name("groundcrew").ssl_mode(match mode {
            Some("disable") => SslMode::Disable,
            None if is_local && authorities.is_none() => SslMode::Disable,
            _ => SslMode::Require,
        });
        Ok(Self {
            config,
            authorities,
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.config.get_ssl_mode() != SslMode::Disable
    }

    pub fn tls(&self) -> Result<MakeRustlsConnect, Error> {
        let build = || -> Result<_, Box<dyn std::error::Error>> {
            #[allow(
                deprecated,
                reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
            )]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let builder = ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?;
            let mut roots = RootCertStore::empty();
            let builder = match &self.authorities {
                _ if !self.uses_tls() => builder.with_root_certificates(roots),
                None => builder.with_platform_verifier()?,
                Some(file) => {
                    for certificate in CertificateDer::pem_file_iter(file)? {
                        roots.add(certificate?)?;
                    }
                    if roots.is_empty() {
                        return Err("it has no certificate".into());
                    }
                    builder.with_root_certificates(roots)
                }
            };
            Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
        };
        let place = self.authorities.as_deref().unwrap_or("the system");
        build().map_err(|error| Error::Certificates(format!("{place} ({error})")))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_on_unless_the_server_is_on_this_machine_or_the_url_turns_it_off() {
        for (url, uses_tls) in [
            ("postgres://a:b@db.example.test/crew", true),
            (
                "postgres://db.example.test/crew?sslmode=prefer&connect_timeout=3",
                true,
            ),
            ("postgresql://localhost,db.example.test/crew", true),
            ("postgres://localhost/crew?sslrootcert=/a%20b.pem", true),
            ("postgres://db.example.test/crew?sslmode=disable", false),
            ("postgres://[::1]:5433/crew", false),
            ("postgres:///crew?host=/run/postgresql", false),
        ] {
            assert_eq!(Address::parse(url).unwrap().uses_tls(), uses_tls, "{url}");
        }
    }

    #[test]
    fn without_tls_no_certificate_is_read() {
        let address = Address::parse("postgres://db/crew?sslmode=disable&sslrootcert=/missing.pem");
        assert!(address.unwrap().tls().is_ok());
    }
}
