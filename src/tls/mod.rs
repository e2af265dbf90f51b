//! Builds TLS acceptors and connectors from certificates and keys in PEM files.

mod advice;
mod legacy;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    self, ClientConfig, RootCertStore, ServerConfig, ServerConnection, SupportedProtocolVersion,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use self::advice::{advice, with_advice};
use self::verify::Verifier;

const HAS_VERSIONS: &str = "ring has TLS 1.2 and 1.3";

/// Why a file of certificates or keys cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("cannot use {}: it is not the key of {}", .0.key.display(), .0.certificate.display())]
    WrongKey(Identity),
}

impl Error {
    /// Replaces each path that the error quotes.
    pub fn with_paths(self, rename: impl Fn(&Path) -> PathBuf) -> Self {
        match self {
            Self::File { path, problem } => Self::File { path: rename(&path), problem },
            Self::WrongKey(Identity { certificate, key }) => {
                Self::WrongKey(Identity { certificate: rename(&certificate), key: rename(&key) })
            }
        }
    }
}

#[expect(deprecated, reason = "the alternative, AWS-LC, is a far larger C library to build")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// Returns a function that turns a problem into an error about the file at `path`.
fn file_error<E: ToString>(path: &Path) -> impl Fn(E) -> Error {
    move |problem| Error::File { path: path.into(), problem: problem.to_string() }
}

/// The files of a certificate chain and of its private key.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// Reads the files, and checks that they belong together. rustls's own check would refuse an
    /// X.509 v1 certificate, which the other side may well accept.
    fn load(&self) -> Result<Arc<SingleCertAndKey>, Error> {
        let chain = certificates(&self.certificate)?;
        let key = provider().key_provider.load_private_key(key(&self.key)?).map_err(file_error(&self.key))?;
        let certificate = verify::parse(&chain[0]).map_err(file_error(&self.certificate))?;
        if key.public_key().is_some_and(|public| *public != *certificate.public_key().raw) {
            return Err(Error::WrongKey(self.clone()));
        }
        Ok(Arc::new(CertifiedKey::new(chain, key).into()))
    }
}

/// Builds a server's side of TLS. With a `client_ca`, it asks clients for a certificate from that
/// authority.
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
                .map_err(file_error(path))?
        }
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(HAS_VERSIONS)
        .with_client_cert_verifier(verifier);
    Ok(Arc::new(config.with_cert_resolver(identity.load()?)).into())
}

/// What a client checks of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verification {
    None,
    Issuer,
    IssuerAndName,
}

/// How a client connects, and which servers it trusts.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientSettings {
    pub verification: Verification,
    /// A file of the authorities to trust, or `None` for the machine's.
    pub authorities: Option<PathBuf>,
    /// Whether those authorities may issue X.509 v1 certificates, or ones with the host only in the common
    /// name, as libpq allows. It is off when the server is a broker, since a user's client certificate looks
    /// the same and could pass for the broker's.
    pub accepts_legacy_chains: bool,
    /// Files that list revoked certificates.
    pub revocation_lists: Vec<PathBuf>,
    pub identity: Option<Identity>,
    /// The TLS versions to offer, of which there is at least one.
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

/// A client that checks the server's issuer and name. It trusts the machine's authorities, unless
/// `ca` names others.
pub fn connector(ca: Option<&Path>, identity: Option<&Identity>) -> Result<TlsConnector, Error> {
    let settings = ClientSettings {
        verification: Verification::IssuerAndName,
        authorities: ca.map(Into::into),
        accepts_legacy_chains: false,
        revocation_lists: Vec::new(),
        identity: identity.cloned(),
        versions: rustls::DEFAULT_VERSIONS.into(),
    };
    Ok(Arc::new(settings.load()?).into())
}

impl ClientSettings {
    /// Reads the files that the settings name, and builds the client's configuration.
    pub fn load(&self) -> Result<ClientConfig, Error> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&self.versions)
            .expect(HAS_VERSIONS)
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::load(self)?));
        Ok(match &self.identity {
            Some(identity) => config.with_client_cert_resolver(identity.load()?),
            None => config.with_no_client_auth(),
        })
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
    let chain = chain.map_err(|_| file_error(path)("its PEM is damaged or cut short"))?;
    if chain.is_empty() { Err(file_error(path)("it holds no certificate in PEM")) } else { Ok(chain) }
}

fn key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| file_error(path)("it holds no unencrypted private key in PEM"))
}

fn roots(path: &Path) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    certificates(path)?
        .into_iter()
        .try_for_each(|certificate| roots.add(certificate))
        .map_err(file_error(path))?;
    Ok(roots)
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(path).map_err(file_error(path))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}
