//! The one endpoint for all services: identifies the caller, applies faults, dispatches, and logs the call.

mod autoscaling;
mod cloudformation;
mod ec2;
mod ec2_describe;
mod ec2_market;
pub mod eks;
pub mod iam;
mod identity;
mod imds;
mod kms;
pub mod logs;
pub mod moto;
mod others;
pub mod past;
mod quotas;
mod route53;
mod s3;
pub mod sigv4;
mod wire;

use std::{
    io::Write,
    net::SocketAddr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{body::Bytes, extract::Request, http::request::Parts, response::Response};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::wire::Params;
use crate::{
    account::{Account, faults::FaultKind, now, principals::Principal},
    error::{Error, Result},
    json::{Loose, Tags, among},
    network::{ENDPOINT, METADATA},
    server::Lab,
};

const LARGEST_BODY: usize = 1 << 30;

pub struct Call {
    lab: &'static Lab,
    caller: Option<Principal>,
    /// The instance that calls, unless a person does.
    instance: Option<String>,
    service: String,
    action: String,
    params: Params,
    head: Parts,
    body: Bytes,
    denied: AtomicBool,
    /// How far behind a stale read is.
    lag: OnceLock<Duration>,
}

pub async fn serve(lab: &'static Lab, for_host: TcpListener) -> std::io::Result<()> {
    std::fs::write(lab.folder.log(logs::LOG), "")?;
    tokio::spawn(ec2_describe::keep_past(lab));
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

/// Answers a call to EC2 from the lab's own controllers.
pub fn ask_ec2(lab: &'static Lab, form: String) -> Result<String> {
    let head = Request::post("/").body(()).map_err(Error::internal)?.into_parts().0;
    let caller = Some(lab.account().operator().clone());
    Ok(wire::xml(&ec2::answer(&Call { caller, ..Call::new(lab, "ec2", head, form.into()) })?, "item"))
}

impl Call {
    fn new(lab: &'static Lab, service: &str, head: Parts, body: Bytes) -> Self {
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let in_body = head.method == "POST" && service != "s3" && !wire::speaks_json(service);
        let params = Params::parse(if in_body && !body.is_empty() { &body } else { query });
        let action = match service {
            "s3" => s3::action(&head, &params),
            "eks" => eks::action(&head),
            "route53" => route53::action(&head),
            _ if wire::speaks_json(service) => {
                wire::header(&head, "x-amz-target").rsplit('.').next().unwrap_or_default()
            }
            _ => params.text("Action"),
        };
        let (service, action) = (service.into(), action.into());
        let (denied, lag) = Default::default();
        Self { lab, caller: None, instance: None, service, action, params, head, body, denied, lag }
    }

    fn identify(&mut self, signature: Option<sigv4::Signature>) -> Result<()> {
        let refuse = |code, message| Error::new(code, message).status(403);
        let signature = signature.ok_or_else(|| refuse("MissingAuthenticationToken", "The request is not signed"))?;
        let caller = self.lab.account().principal(&signature.key, signature.token.as_deref());
        let caller = caller.ok_or_else(|| refuse("InvalidClientTokenId", "The access key or its token is invalid"))?;
        self.instance = caller.instance.clone();
        let secret = &self.caller.insert(caller).credentials.secret;
        let (region, global) = (&self.lab.settings.region, among("iam route53", &self.service));
        if signature.region != *region && !(global && signature.region == "us-east-1") {
            return Err(Error::unknown(format!("the region {}: it is {region}", signature.region)));
        }
        signature.verify(secret, &self.head, &self.body)
    }

    fn label(&self) -> &str {
        self.instance.as_deref().or(self.caller.as_ref().map(Principal::label)).unwrap_or("unknown")
    }

    /// The body of a call to a JSON service, which may have only these fields.
    fn input(&self, known: &str) -> Result<Value> {
        let input: Value =
            serde_json::from_slice(&self.body).map_err(|error| Error::new("SerializationException", error))?;
        let unknown = input.entries().find(|(name, _)| !among(known, name)).map(|(name, _)| name.clone());
        unknown.map_or(Ok(input), |name| Err(Error::unknown(format!("the parameter {name}"))))
    }

    async fn dispatch(&self) -> Result<Response> {
        match self.service.as_str() {
            "s3" => s3::answer(self).await,
            "kms" => kms::answer(self).await,
            "ssm" => Ok(wire::json_reply(&others::parameter(self)?)),
            "eks" => Ok(wire::json_reply(&eks::answer(self)?)),
            "ecr" => Ok(wire::json_reply(&others::registry_token(self)?)),
            "logs" => Ok(wire::json_reply(&logs::answer(self)?)),
            "servicequotas" => Ok(wire::json_reply(&quotas::answer(self)?)),
            "route53" => Ok(wire::xml_reply(self, route53::answer(self)?)),
            "ec2" => Ok(wire::xml_reply(self, ec2::answer(self)?)),
            "cloudformation" => Ok(wire::xml_reply(self, cloudformation::answer(self).await?)),
            "autoscaling" => Ok(wire::xml_reply(self, autoscaling::answer(self)?)),
            "iam" | "sts" => identity::answer(self),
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
                FaultKind::Latency => tokio::time::sleep(fault.time()).await,
                FaultKind::Down => return Err(unavailable()),
                FaultKind::StaleReads => _ = self.lag.set(fault.time().mul_f64(fastrand::f64())),
                FaultKind::Throttle | FaultKind::RateLimit => return Err(wire::throttled(&self.service)),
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
            "time": now(), "caller": self.label(), "service": self.service, "action": self.action,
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

    fn may(&self, account: &Account, request: &iam::Request) -> bool {
        let entity = self.caller.as_ref().and_then(|caller| account.find(caller.kind, &caller.name));
        entity.is_some_and(|entity| iam::allows(account.policies_of(entity), request))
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
            "eks" => ("AccessDeniedException", 403),
            service if wire::speaks_json(service) => ("AccessDeniedException", 400),
            _ => ("AccessDenied", 403),
        };
        let caller = self.label();
        Error::new(code, format!("User: {caller} is not authorized to perform: {action} on resource: {resource}"))
            .status(status)
    }
}
