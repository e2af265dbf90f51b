//! The HTTP client that the commands use.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use anyhow::{Chain, Error, anyhow};
use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::tls;

pub type HttpClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// Makes a client. Without `tls` it trusts no certificate, and so is for `http://` only.
pub fn client(tls: Option<&TlsConnector>) -> HttpClient {
    let tls = tls.map_or_else(|| Arc::new(trusting_no_certificate()), |tls| tls.config().clone());
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // No connection is reused, since the broker may close it while a command waits for the user's answer.
    Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build((tcp, tls).into())
}

#[expect(deprecated, reason = "ring is the one provider that the program is built with")]
fn trusting_no_certificate() -> ClientConfig {
    ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth()
}

/// Explains why a request to the broker at `url` got no response, and names the option that may help.
pub fn explain(error: legacy::Error, url: &str) -> Error {
    let cause = Chain::new(&error).last().map(ToString::to_string).unwrap_or_default();
    if !error.is_connect() {
        return anyhow!("{url} does not answer as the broker's HTTP port does: {cause}");
    }
    // hyper-rustls wraps the `io::Error` of a failed handshake in another.
    let handshake =
        error.source().and_then(|source| source.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    match handshake {
        Some(handshake) => {
            let advice = tls::advice(handshake).map(|advice| format!(": {advice}")).unwrap_or_default();
            anyhow!("no TLS with {url} (--ca names the authority to trust): {handshake}{advice}")
        }
        None => anyhow!("cannot reach the broker at {url}; --url names another: {cause}"),
    }
}
