//! Says what a refused certificate lacks, where rustls gives only the name of its error.

use std::io;
use std::sync::Arc;

use tokio_rustls::rustls::{self, CertificateError, OtherError};

/// The error when the machine has no authorities to check a server's certificate against.
#[derive(Debug, thiserror::Error)]
#[error("this machine has no certificate authorities")]
pub struct NoAuthorities;

impl From<NoAuthorities> for rustls::Error {
    fn from(error: NoAuthorities) -> Self {
        CertificateError::Other(OtherError(Arc::new(error))).into()
    }
}

/// Adds the [`advice`] to the error of a handshake, if there is any.
pub fn with_advice(error: io::Error) -> io::Error {
    match advice(&error) {
        Some(advice) => io::Error::new(error.kind(), format!("{error}: {advice}")),
        None => error,
    }
}

/// What the other side's certificate lacks, if that is why a handshake has failed.
pub fn advice(error: &io::Error) -> Option<&'static str> {
    let rustls::Error::InvalidCertificate(error) = error.get_ref()?.downcast_ref()? else { return None };
    Some(match error {
        CertificateError::UnknownIssuer => {
            "no trusted authority has signed it. Name the file of its authority, or of the certificate \
             itself if it is self-signed, and have any intermediate certificates sent with it"
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "it lacks this host in its subjectAltName"
        }
        CertificateError::BadSignature
        | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "it lacks a valid signature by RSA of at least 2048 bits, ECDSA on P-256 or P-384, or Ed25519, \
             with a hash of the SHA-2 family"
        }
        CertificateError::Other(OtherError(cause)) if cause.is::<NoAuthorities>() => {
            "this machine has no certificate authorities. Install them, or name a file of those to trust"
        }
        CertificateError::Other(OtherError(cause)) => match cause.downcast_ref()? {
            webpki::Error::UnsupportedCertVersion => {
                "it is an X.509 v1 certificate, which lacks extensions. Issue it again with a subjectAltName"
            }
            webpki::Error::CaUsedAsEndEntity => {
                "it is marked as an authority, and lacks basicConstraints=CA:FALSE. If it is a server's \
                 self-signed certificate, name it as the authority to trust"
            }
            webpki::Error::EndEntityUsedAsCa => "its issuer's certificate lacks basicConstraints=CA:TRUE",
            _ => return None,
        },
        _ => return None,
    })
}
