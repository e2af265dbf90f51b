//! A logged-in HTTP client, and its connection to the broker.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tracing::warn;

use super::{App, Failure};
use crate::auth::{Credentials, Denied};
use crate::engine::{self, ConnectionHandle};
use crate::model::{
    Action, AdminRequest, Delivery, ErrorKind, Peer, Protocol, Reply, Request, RequestError, RequestResult,
};
use crate::net::Caller;
use crate::protocol::stomp::{Fields, Frame, Translator};

/// Extracting it checks the login, so it must come before the body among a handler's arguments.
pub struct HttpClient {
    pub app: App,
    pub peer: Peer,
}

impl FromRequestParts<App> for HttpClient {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Failure> {
        let caller = parts.extensions.get::<Caller>().expect("each connection adds it");
        let (access, certificate) = (app.context.access(), caller.certificate.as_deref());
        // The console has a form of its own, so that the browser keeps no login for other pages to ride on.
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
        let context = &self.app.context;
        let line =
            context.engine.connect(Peer { protocol, client_id: client_id.clone(), ..self.peer.clone() });
        let translator =
            Translator { connection: line.id, client_id, max_rate: None, zone: context.zone.clone() };
        HttpSession { line, translator, replies: VecDeque::new() }
    }

    pub async fn admin(&self, admin: AdminRequest) -> Result<RequestResult, RequestError> {
        self.session(Protocol::Internal, None).request(Action::Admin(Box::new(admin))).await
    }
}

/// Dropping it is a lost connection.
pub struct HttpSession {
    line: ConnectionHandle,
    translator: Translator,
    replies: VecDeque<Reply>,
}

impl HttpSession {
    pub fn translate(&self, frame: Frame) -> Action {
        self.translator.request(frame.command, Fields::new(&frame.headers), frame.body, engine::now()).action
    }

    /// Returns once what it has changed is synced.
    pub async fn request(&mut self, action: Action) -> Result<RequestResult, RequestError> {
        self.line.submit(vec![Request { action, receipt: Some("".into()) }], 0);
        loop {
            if let Reply::Receipt(_, outcome) = self.reply().await? {
                return Ok(outcome);
            }
        }
    }

    pub fn submit(&self, action: Action) {
        self.line.submit(vec![Request { action, receipt: None }], 0);
    }

    /// Cancelling it loses nothing.
    pub async fn message(&mut self) -> Result<Delivery, RequestError> {
        loop {
            if let Reply::Message(delivery) = self.reply().await? {
                return Ok(delivery);
            }
        }
    }

    /// Waits until the broker has looked through all that its subscription can take, and returns the
    /// message that it has found.
    pub async fn drain(&mut self) -> Result<Option<Delivery>, RequestError> {
        self.line.submit(vec![Request { action: Action::Drain, receipt: Some("".into()) }], 0);
        let mut found = None;
        loop {
            match self.reply().await? {
                Reply::Message(delivery) => found = Some(delivery),
                Reply::Receipt(..) => return Ok(found),
                _ => {}
            }
        }
    }

    async fn reply(&mut self) -> Result<Reply, RequestError> {
        if self.replies.is_empty() {
            self.replies.extend(self.line.replies().await.unwrap_or_default());
        }
        match self.replies.pop_front() {
            Some(Reply::Error(error, _)) => Err(error),
            None | Some(Reply::Close) => {
                Err(RequestError::new("the broker has stopped", "Try again when it is back.")
                    .with_kind(ErrorKind::Broker))
            }
            Some(reply) => Ok(reply),
        }
    }
}
