//! Checks the server certificates that OpenSSL's clients accept and rustls does not.
//!
//! The plain `openssl` commands, as PostgreSQL's manual gives them, make three such kinds:
//!
//! - a self-signed certificate that is marked as an authority;
//! - an X.509 v1 certificate, which has no extensions;
//! - a certificate that has its host only in its common name.

use tokio_rustls::rustls::CertificateError;
use tokio_rustls::rustls::pki_types::{ServerName, SignatureVerificationAlgorithm, UnixTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::oid_registry::OID_X509_EXT_NAME_CONSTRAINTS;
use x509_parser::x509::X509Version;

/// The most certificates that a server may send beside its own. It bounds the signatures to check.
const MAX_INTERMEDIATES: usize = 8;

type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];
type Outcome = Result<(), CertificateError>;

/// The rules for one handshake. Each method returns `None` for a certificate that rustls can judge.
pub struct LegacyRules<'a> {
    authorities: &'a [X509Certificate<'a>],
    intermediates: &'a [X509Certificate<'a>],
    algorithms: Algorithms<'a>,
    now: UnixTime,
}

impl<'a> LegacyRules<'a> {
    /// Returns `None` unless the user has named the authorities, since public ones issue no such
    /// certificates. It also returns `None` if an issuer is limited to certain names, which only rustls
    /// enforces.
    pub fn new(
        authorities: &'a [X509Certificate<'a>],
        intermediates: &'a [X509Certificate<'a>],
        algorithms: Algorithms<'a>,
        now: UnixTime,
    ) -> Option<Self> {
        let mut extensions = authorities.iter().chain(intermediates).flat_map(|issuer| issuer.extensions());
        let is_constrained = extensions.any(|extension| extension.oid == OID_X509_EXT_NAME_CONSTRAINTS);
        (!authorities.is_empty() && !is_constrained && intermediates.len() <= MAX_INTERMEDIATES)
            .then_some(Self { authorities, intermediates, algorithms, now })
    }

    /// Whether this very certificate is among the authorities, as a self-signed one has to be.
    pub fn is_trusted_itself(&self, leaf: &X509Certificate) -> bool {
        self.authorities.iter().any(|authority| authority.as_raw() == leaf.as_raw())
    }

    /// Checks a certificate that is itself among the authorities, or has version 1.
    pub fn verify_issuer(&self, leaf: &X509Certificate) -> Option<Outcome> {
        if self.is_trusted_itself(leaf) {
            Some(self.check_dates(leaf))
        } else {
            (leaf.version() == X509Version::V1).then(|| self.verify_chain(leaf))
        }
    }

    /// Follows the signatures from `leaf` to one of the authorities.
    fn verify_chain(&self, leaf: &X509Certificate) -> Outcome {
        let mut current = leaf;
        for below in 0..=self.intermediates.len() {
            self.check_dates(current)?;
            let has_issued = |issuer: &&X509Certificate| {
                let (content, signature) = (current.tbs_certificate.as_ref(), &current.signature_value.data);
                issuer.subject().as_raw() == current.issuer().as_raw()
                    && has_signed(issuer, content, signature, self.algorithms)
            };
            if self.authorities.iter().any(|authority| has_issued(&authority)) {
                return Ok(());
            }
            let mut issuers = self.intermediates.iter().filter(|issuer| may_issue(issuer, below));
            current = issuers.find(has_issued).ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer)
    }

    fn check_dates(&self, certificate: &X509Certificate) -> Outcome {
        let (validity, now) = (certificate.validity(), self.now.as_secs().cast_signed());
        if now < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet)
        } else if now > validity.not_after.timestamp() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    /// Compares the host with the common name, if the certificate has no host among its alternative names.
    pub fn verify_name(&self, leaf: &X509Certificate, host: &ServerName) -> Option<Outcome> {
        let alternatives = leaf.subject_alternative_name().ok()?;
        let mut alternatives = alternatives.iter().flat_map(|names| &names.value.general_names);
        if alternatives.any(|name| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_))) {
            return None;
        }
        let name = leaf.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        Some(name.is_some_and(|name| matches_host(name, host)).then_some(()).ok_or_else(|| {
            let presented = name.into_iter().map(|name| format!("{name:?}")).collect();
            CertificateError::NotValidForNameContext { expected: host.to_owned(), presented }
        }))
    }
}

/// Whether `issuer` may be in a server's chain, with `below` intermediate certificates between it and the
/// server's own.
fn may_issue(issuer: &X509Certificate, below: usize) -> bool {
    issuer.is_ca()
        && issuer.extensions().iter().all(|extension| match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(limits) => {
                limits.path_len_constraint.is_none_or(|longest| below <= longest as usize)
            }
            ParsedExtension::KeyUsage(usage) => usage.key_cert_sign(),
            ParsedExtension::ExtendedKeyUsage(usage) => usage.server_auth,
            ParsedExtension::ParseError { .. } => false,
            _ => !extension.critical,
        })
}

/// Whether the certificate's key has made the signature, by any of the algorithms.
pub fn has_signed(
    signer: &X509Certificate,
    message: &[u8],
    signature: &[u8],
    algorithms: Algorithms,
) -> bool {
    let key = signer.public_key().raw.into();
    webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

/// Whether a certificate's name matches the host. A leading `*` stands for one label of a host's name, and
/// never for part of an IP address.
fn matches_host(pattern: &str, host: &ServerName) -> bool {
    match (pattern.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(name)) => {
            name.as_ref().split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        _ => pattern.eq_ignore_ascii_case(&host.to_str()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        for (pattern, host, expected) in [
            ("db.example.com", "DB.example.com", true),
            ("*.example.com", "db.example.com", true),
            ("*.example.com", "a.db.example.com", false),
            ("*.example.com", "example.com", false),
            ("*", "localhost", false),
            ("127.0.0.1", "127.0.0.1", true),
            ("*.0.0.1", "127.0.0.1", false),
        ] {
            assert_eq!(matches_host(pattern, &host.try_into().unwrap()), expected, "{pattern} {host}");
        }
    }
}
