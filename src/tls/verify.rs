//! A client's checks of a server's certificate.

use std::collections::HashSet;
use std::path::Path;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;

use super::advice::NoAuthorities;
use super::legacy::{self, LegacyRules};
use super::{ClientSettings, Error, Verification, certificates, file_error, provider, read, roots};

/// The name of a certificate's issuer and its serial number, which together identify it.
type IssuerAndSerial = (Vec<u8>, Vec<u8>);

#[derive(Debug)]
pub struct Verifier {
    verification: Verification,
    roots: RootCertStore,
    /// The certificates of the authorities that the user has named. It is empty if the machine's are used.
    named_authorities: Vec<CertificateDer<'static>>,
    accepts_legacy_chains: bool,
    revoked: HashSet<IssuerAndSerial>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Reads the files that the settings name.
    pub fn load(settings: &ClientSettings) -> Result<Self, Error> {
        let authorities = settings.authorities.as_deref();
        let mut roots = authorities.map_or(Ok(RootCertStore::empty()), roots)?;
        if authorities.is_none() && settings.verification != Verification::None {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let mut revoked = HashSet::new();
        for path in &settings.revocation_lists {
            revoked.extend(read_revoked(path)?);
        }
        Ok(Self {
            verification: settings.verification,
            roots,
            named_authorities: authorities.map_or(Ok(Vec::new()), certificates)?,
            accepts_legacy_chains: settings.accepts_legacy_chains,
            revoked,
            algorithms: provider().signature_verification_algorithms,
        })
    }

    fn is_revoked(&self, certificate: &X509Certificate) -> bool {
        self.revoked.contains(&(certificate.issuer().as_raw().into(), certificate.raw_serial().into()))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verification == Verification::None {
            return Ok(ServerCertVerified::assertion());
        }
        if self.roots.is_empty() {
            return Err(NoAuthorities.into());
        }
        let (leaf, intermediates) = (parse(certificate)?, parse_all(chain)?);
        if intermediates.iter().chain([&leaf]).any(|certificate| self.is_revoked(certificate)) {
            return Err(CertificateError::Revoked.into());
        }
        let (authorities, algorithms) = (parse_all(&self.named_authorities)?, self.algorithms.all);
        let legacy = LegacyRules::new(&authorities, &intermediates, algorithms, now)
            .filter(|rules| self.accepts_legacy_chains || rules.is_trusted_itself(&leaf));
        match legacy.as_ref().and_then(|rules| rules.verify_issuer(&leaf)) {
            Some(outcome) => outcome?,
            None => {
                let leaf = certificate.try_into()?;
                verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, chain, now, algorithms)?;
            }
        }
        if self.verification == Verification::IssuerAndName {
            match legacy.and_then(|rules| rules.verify_name(&leaf, name)) {
                Some(outcome) => outcome?,
                None => verify_server_name(&certificate.try_into()?, name)?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    // The two checks of handshake signatures take the key out of the certificate themselves, since rustls
    // parses only X.509 v3.

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signature.scheme);
        let algorithms = scheme.map_or(&[][..], |(_, algorithms)| algorithms);
        legacy::has_signed(&parse(certificate)?, message, signature.signature(), algorithms)
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(certificate)?.tbs_certificate.subject_pki.raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Parses a certificate of any X.509 version.
pub fn parse<'a>(certificate: &'a CertificateDer) -> Result<X509Certificate<'a>, rustls::Error> {
    match x509_parser::parse_x509_certificate(certificate) {
        Ok(([], parsed)) => Ok(parsed),
        _ => Err(CertificateError::BadEncoding.into()),
    }
}

fn parse_all<'a>(certificates: &'a [CertificateDer]) -> Result<Vec<X509Certificate<'a>>, rustls::Error> {
    certificates.iter().map(parse).collect()
}

/// Reads which certificates the revocation lists in a file name. Their signatures are not checked: like the
/// file of authorities, the file is trusted.
fn read_revoked(path: &Path) -> Result<Vec<IssuerAndSerial>, Error> {
    let invalid = || file_error(path)("it holds no certificate revocation list in PEM");
    let lists: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(&read(path)?).collect();
    let mut revoked = Vec::new();
    for list in lists.ok().filter(|lists| !lists.is_empty()).ok_or_else(invalid)? {
        let (_, list) = x509_parser::parse_x509_crl(&list).map_err(|_| invalid())?;
        let entries = list.iter_revoked_certificates();
        revoked.extend(entries.map(|entry| (list.issuer().as_raw().into(), entry.raw_serial().into())));
    }
    Ok(revoked)
}
