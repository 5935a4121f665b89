//! The one endpoint for all services: identifies the caller, applies faults, dispatches, and logs the call.

mod cloudformation;
mod ec2;
mod ec2_describe;
pub mod iam;
mod imds;
mod kms;
pub mod moto;
mod others;
mod s3;
mod sigv4;
mod wire;

use std::{
    io::Write,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{body::Bytes, extract::Request, http::request::Parts, response::Response};
use serde_json::json;
use tokio::net::TcpListener;

use self::wire::Params;
use crate::{
    account::{Account, Credentials, faults::FaultKind, now},
    error::{Error, Result},
    json::{Loose, Tags},
    network::{ENDPOINT, METADATA},
    server::Lab,
};

const LARGEST_BODY: usize = 1 << 30;

pub struct Call {
    lab: &'static Lab,
    /// The instance that calls, unless the operator does.
    instance: Option<String>,
    service: String,
    action: String,
    params: Params,
    head: Parts,
    body: Bytes,
    denied: AtomicBool,
}

pub async fn serve(lab: &'static Lab, for_host: TcpListener) -> std::io::Result<()> {
    // A call runs to its end even if its caller hangs up.
    let services = axum::Router::new().fallback(move |request| async move {
        tokio::spawn(handle(lab, request)).await.unwrap_or_else(|error| wire::failure("", &Error::internal(error)))
    });
    tokio::spawn(axum::serve(for_host, services.clone()).into_future());
    tokio::spawn(axum::serve(TcpListener::bind((ENDPOINT, 80)).await?, services).into_future());
    let metadata = axum::Router::new().fallback(move |peer, request| imds::handle(lab, peer, request));
    let metadata = metadata.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(TcpListener::bind((METADATA, 80)).await?, metadata).into_future());
    Ok(())
}

async fn handle(lab: &'static Lab, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = match axum::body::to_bytes(body, LARGEST_BODY).await {
        Ok(body) => body,
        Err(error) => return wire::failure("", &Error::new("IncompleteBody", error)),
    };
    let signature = sigv4::Signature::of(&head);
    let service = signature.as_ref().map_or("", |signature| &signature.service);
    let mut call = Call::new(lab, service, head, body);
    let outcome = match call.identify(signature) {
        Ok(()) => call.with_faults(call.dispatch()).await,
        Err(error) => Err(error),
    };
    call.finish(outcome)
}

impl Call {
    fn new(lab: &'static Lab, service: &str, head: Parts, body: Bytes) -> Self {
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let in_body = head.method == "POST" && !matches!(service, "s3" | "kms" | "ssm");
        let params = Params::parse(if in_body { &body } else { query });
        let action = match service {
            "s3" => s3::action(&head, &params),
            "kms" | "ssm" => wire::header(&head, "x-amz-target").rsplit('.').next().unwrap_or_default(),
            _ => params.text("Action"),
        };
        let (service, action) = (service.into(), action.into());
        Self { lab, instance: None, service, action, params, head, body, denied: AtomicBool::new(false) }
    }

    fn identify(&mut self, signature: Option<sigv4::Signature>) -> Result<()> {
        let refuse = |code, message| Error::new(code, message).status(403);
        let signature = signature.ok_or_else(|| refuse("MissingAuthenticationToken", "The request is not signed"))?;
        let token = self.head.headers.get("x-amz-security-token").and_then(|token| token.to_str().ok());
        let fit = |credentials: &Credentials| credentials.id == signature.key && credentials.token.as_deref() == token;
        let account = self.lab.account();
        let instance =
            account.instances.values().find(|instance| instance.role.is_some() && fit(&instance.credentials));
        let credentials =
            instance.map(|instance| &instance.credentials).or(Some(&account.operator).filter(|operator| fit(operator)));
        self.instance =
            instance.map(|instance| instance.id.clone()).or(credentials.is_none().then(|| "unknown".into()));
        let credentials =
            credentials.ok_or_else(|| refuse("InvalidClientTokenId", "The access key or its token is invalid"))?;
        if signature.region != account.region {
            return Err(Error::unknown(format!("the region {}: it is {}", signature.region, account.region)));
        }
        let secret = credentials.secret.clone();
        drop(account);
        signature.verify(&secret, &self.head, &self.body)
    }

    async fn dispatch(&self) -> Result<Response> {
        match self.service.as_str() {
            "s3" => s3::answer(self).await,
            "kms" => kms::answer(self).await,
            "ssm" => others::parameter(self),
            "ec2" => Ok(wire::xml_reply(self, ec2::answer(self)?)),
            "cloudformation" => Ok(wire::xml_reply(self, cloudformation::answer(self).await?)),
            _ => Ok(wire::xml_reply(self, others::answer(self)?)),
        }
    }

    async fn with_faults(&self, act: impl Future<Output = Result<Response>>) -> Result<Response> {
        let faults = self.lab.account().faults_for(self.instance.as_deref(), &self.service, &self.action);
        let unavailable = || {
            Error::new(
                if self.service == "ec2" { "Unavailable" } else { "ServiceUnavailable" },
                "The service is unavailable",
            )
            .status(503)
        };
        for fault in &faults {
            match fault.kind {
                FaultKind::Latency => tokio::time::sleep(Duration::from_millis(fault.millis.unwrap_or(0))).await,
                FaultKind::Down => return Err(unavailable()),
                FaultKind::Throttle => return Err(wire::throttled(&self.service)),
                FaultKind::Deny => return Err(self.access_denied(&format!("{}:{}", self.service, self.action), "*")),
                _ => {}
            }
        }
        let outcome = act.await;
        if faults.iter().any(|fault| fault.kind == FaultKind::LostReply) { Err(unavailable()) } else { outcome }
    }

    fn finish(&self, outcome: Result<Response>) -> Response {
        let error = outcome.as_ref().err();
        let entry = json!({
            "time": now(), "caller": self.instance.as_deref().unwrap_or("operator"), "service": self.service, "action": self.action,
            "outcome": error.map_or("ok", |error| &error.code), "message": error.map(|error| &error.message),
            "denied": self.denied.load(Ordering::Relaxed), "path": self.head.uri.path(),
        });
        if let Ok(mut log) = self.lab.calls.lock()
            && let Err(error) = log.write_all(format!("{entry}\n").as_bytes())
        {
            eprintln!("logging a call: {error}");
        }
        outcome.unwrap_or_else(|error| wire::failure(&self.service, &error))
    }

    fn unknown(&self) -> Error {
        Error::new("InvalidAction", format!("The lab does not know the action {}:{}", self.service, self.action))
    }

    /// The operator may do anything; an instance, what its role's policies allow.
    fn may(&self, account: &Account, request: &iam::Request) -> bool {
        let Some(id) = &self.instance else { return true };
        let role = account.instances[id].role.as_ref().and_then(|role| account.find(crate::account::Kind::Role, role));
        role.is_some_and(|role| {
            iam::allows(role.properties["Policies"].items().iter().map(|policy| &policy["PolicyDocument"]), request)
        })
    }

    fn authorize(&self, account: &Account, request: iam::Request) -> Result<()> {
        if self.may(account, &request) {
            return Ok(());
        }
        self.denied.store(true, Ordering::Relaxed);
        Err(self.access_denied(&request.action, &request.resource))
    }

    /// This call as a request to IAM, for one of its resources.
    fn on(&self, resource: &str, tags: &Tags) -> iam::Request {
        let request =
            iam::Request::new(&format!("{}:{}", self.service, self.action), resource).tagged("aws:ResourceTag/", tags);
        request.tagged(&format!("{}:ResourceTag/", self.service), tags)
    }

    /// For the actions that IAM cannot limit to a resource.
    fn authorize_everywhere(&self, account: &Account) -> Result<()> {
        self.authorize(account, self.on("*", &Tags::new()))
    }

    fn access_denied(&self, action: &str, resource: &str) -> Error {
        let (code, status) = match self.service.as_str() {
            "ec2" => ("UnauthorizedOperation", 403),
            "kms" | "ssm" => ("AccessDeniedException", 400),
            _ => ("AccessDenied", 403),
        };
        let caller = self.instance.as_deref().unwrap_or("operator");
        Error::new(code, format!("User: {caller} is not authorized to perform: {action} on resource: {resource}"))
            .status(status)
    }
}
