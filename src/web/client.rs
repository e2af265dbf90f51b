//! Checks the login of an HTTP request.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tracing::warn;

use super::session::HttpSession;
use super::{App, Failure};
use crate::auth::{Credentials, Denied};
use crate::model::{Action, AdminRequest, Peer, Protocol, RequestError, RequestResult};
use crate::net::Caller;

/// The authenticated sender of a request. Extracting it checks the login, so it must come before the body
/// among a handler's arguments.
pub struct HttpClient {
    pub app: App,
    pub peer: Peer,
}

impl FromRequestParts<App> for HttpClient {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Failure> {
        let caller = parts.extensions.get::<Caller>().expect("each connection adds it");
        let (access, certificate) = (app.context.access(), caller.certificate.as_deref());
        // The console sends this header and has its own login form. It gets no challenge, since the browser
        // would cache the login and attach it to other pages' requests.
        let challenges = !parts.headers.contains_key("x-requested-with");
        let offered = parts
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| basic_credentials(value.to_str().ok()?));
        // Many clients first ask without a login, which is no failed attempt.
        if offered.is_none() && !access.users.is_empty() && access.users.certified(certificate).is_none() {
            return Err(Failure::unknown_user("this request needs a login", challenges));
        }
        let (login, passcode) = offered.as_deref().and_then(|text| text.split_once(':')).unwrap_or_default();
        let credentials = Credentials { address: caller.address.ip(), certificate, login, passcode };
        let user = access.users.identify(credentials).await.map_err(|Denied| {
            let error = RequestError::header("login", login, "is unknown, or its password is wrong", "");
            warn!(reason = &*error.message, "refused an HTTP request");
            Failure::unknown_user(&error.message, challenges)
        })?;
        Ok(Self {
            app: app.clone(),
            peer: Peer { protocol: Protocol::Rest, address: Some(caller.address), user, ..Peer::default() },
        })
    }
}

fn basic_credentials(header: &str) -> Option<String> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}

impl HttpClient {
    pub fn session(&self, protocol: Protocol, client_id: Option<Arc<str>>) -> HttpSession {
        HttpSession::open(&self.app.context, Peer { protocol, client_id, ..self.peer.clone() })
    }

    pub async fn admin(&self, admin: AdminRequest) -> Result<RequestResult, RequestError> {
        self.session(Protocol::Internal, None).request(Action::Admin(Box::new(admin))).await
    }
}
