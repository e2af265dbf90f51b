//! Certificates and keys, from PEM files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, ServerConnection, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const HAS_VERSIONS: &str = "ring has TLS 1.2 and 1.3";

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: String,
}

#[expect(deprecated, reason = "the alternative, AWS-LC, is a far larger C library to build")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn blame<E: ToString>(path: &Path) -> impl Fn(E) -> Error {
    move |problem| Error { path: path.into(), problem: problem.to_string() }
}

/// A certificate chain and its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    fn load<T>(
        &self,
        accept: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
    ) -> Result<T, Error> {
        accept(certificates(&self.certificate)?, key(&self.key)?).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                blame(&self.key)(format!("it is not the key of {}", self.certificate.display()))
            }
            rustls::Error::InvalidCertificate(_) => blame(&self.certificate)(error),
            _ => blame(&self.key)(error),
        })
    }
}

pub fn acceptor(
    identity: &Identity,
    client_ca: Option<&Path>,
    requires_certificate: bool,
) -> Result<TlsAcceptor, Error> {
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let verifier = WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), provider());
            if requires_certificate { verifier } else { verifier.allow_unauthenticated() }
                .build()
                .map_err(blame(path))?
        }
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(HAS_VERSIONS)
        .with_client_cert_verifier(verifier);
    Ok(Arc::new(identity.load(|chain, key| config.with_single_cert(chain, key))?).into())
}

/// What a client checks of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scrutiny {
    None,
    Issuer,
    IssuerAndName,
}

/// Trusts the machine's authorities, unless `ca` names others.
pub fn connector(ca: Option<&Path>, identity: Option<&Identity>) -> Result<TlsConnector, Error> {
    Ok(Arc::new(client(ca, identity, Scrutiny::IssuerAndName)?).into())
}

/// As [`connector`].
pub fn client(
    ca: Option<&Path>,
    identity: Option<&Identity>,
    scrutiny: Scrutiny,
) -> Result<ClientConfig, Error> {
    let mut trusted = ca.map_or(Ok(RootCertStore::empty()), roots)?;
    if ca.is_none() && scrutiny != Scrutiny::None {
        trusted.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let algorithms = provider().signature_verification_algorithms;
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(HAS_VERSIONS);
    let config = match scrutiny {
        Scrutiny::IssuerAndName => config.with_root_certificates(trusted),
        Scrutiny::Issuer | Scrutiny::None => {
            let issuers = (scrutiny == Scrutiny::Issuer).then_some(trusted);
            config.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { issuers, algorithms }))
        }
    };
    match identity {
        Some(identity) => identity.load(|chain, key| config.with_client_auth_cert(chain, key)),
        None => Ok(config.with_no_client_auth()),
    }
}

#[derive(Debug)]
struct AnyName {
    /// `None` for any.
    issuers: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(issuers) = &self.issuers {
            let certificate = certificate.try_into()?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                issuers,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The common name of the certificate that the client has proved to be its own.
pub fn client_name(connection: &ServerConnection) -> Option<Arc<str>> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
    let [name] = certificate.subject().iter_common_name().collect::<Vec<_>>()[..] else { return None };
    name.as_str().ok().map(Arc::from)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let chain: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let chain = chain.map_err(|_| blame(path)("its PEM is damaged or cut short"))?;
    if chain.is_empty() { Err(blame(path)("it holds no certificate in PEM")) } else { Ok(chain) }
}

fn key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| blame(path)("it holds no unencrypted private key in PEM"))
}

fn roots(path: &Path) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    certificates(path)?
        .into_iter()
        .try_for_each(|certificate| roots.add(certificate))
        .map_err(blame(path))?;
    Ok(roots)
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(path).map_err(blame(path))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}
