//! The way from an instance's SDK to the region: it takes time, is throttled, and loses things.

use std::{collections::BTreeMap, fmt, future::pending, time::Duration};

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
};
use base64::prelude::*;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    chance, millis, pause,
    region::{Region, State},
};
use crate::{
    aws::{Aws, settings},
    problem::Problem,
};

pub const DATA_KEY: [u8; 32] = [7; 32];

pub type Form = BTreeMap<String, String>;
/// A body, or a status and an error code.
pub type Reply = Result<Vec<u8>, (u16, &'static str)>;

#[derive(Clone)]
struct Wire {
    region: Region,
    instance: String,
}

#[derive(Clone, Copy)]
enum Service {
    CloudFormation,
    Ec2,
    Kms,
    S3,
}

pub struct Call {
    service: Service,
    action: String,
    form: Form,
    key: String,
    body: Vec<u8>,
    is_create_only: bool,
}

impl Region {
    /// With the agent's own timeouts and retry settings.
    pub fn aws(&self, instance: &str) -> Aws {
        let wire = SharedHttpConnector::new(Wire { region: self.clone(), instance: instance.into() });
        let keys = SharedCredentialsProvider::new(Credentials::new("id", "secret", None, None, "simulation"));
        let settings = settings("eu-west-1").credentials_provider(keys).endpoint_url("http://aws.invalid");
        Aws(settings.http_client(http_client_fn(move |_, _| wire.clone())).build())
    }

    /// Over the same wire, and with the same timeout.
    pub async fn without_sdk(&self, instance: &str, call: Call) -> Result<Vec<u8>, Problem> {
        let wire = Wire { region: self.clone(), instance: instance.into() };
        let exchange = tokio::spawn(async move { wire.exchange(&call).await });
        let reply = timeout(Duration::from_secs(10), exchange).await.map_err(|_| Problem::waiting("timed out"))?;
        reply.unwrap().map_err(|(_, code)| Problem { code: Some(code.into()), ..Problem::waiting(code) })
    }
}

impl HttpConnector for Wire {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (wire, call) = (self.clone(), Call::read(&request));
        let exchange = tokio::spawn(async move {
            let reply = wire.exchange(&call).await;
            let (status, body) =
                reply.map_or_else(|(status, code)| (status, call.error(code).into()), |body| (200, body));
            HttpResponse::new(status.try_into().unwrap(), body.into())
        });
        HttpConnectorFuture::new(async { Ok(exchange.await.unwrap()) })
    }
}

impl Wire {
    /// Run in a task, because a request that has been sent takes effect even if its sender dies.
    async fn exchange(&self, call: &Call) -> Reply {
        let Self { region, instance } = self;
        let faults = region.lock().faults;
        if region.lock().is_cut_off(instance) {
            return pending().await;
        }
        // A late one arrives after its sender has given up on it.
        pause(if chance(faults.late_request) { 8_000..13_000 } else { 15..35 }).await;
        let mut reply = region.lock().answer(instance, call);
        if chance(faults.lost_reply) {
            region.lock().note(instance, format!("loses the reply to {}", call.action));
            reply = if fastrand::bool() { Err((503, "Unavailable")) } else { pending().await };
        }
        // S3's reads are never stale, but can be so by the time that they arrive.
        let is_slow = matches!(call.service, Service::S3) && chance(faults.stale_read / 4);
        pause(if is_slow { 1_000..9_000 } else { 15..35 }).await;
        reply
    }
}

impl fmt::Debug for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Wire({})", self.instance)
    }
}

impl Call {
    pub fn s3(action: &str, key: &str, body: Vec<u8>, is_create_only: bool) -> Self {
        Self { service: Service::S3, action: action.into(), form: Form::new(), key: key.into(), body, is_create_only }
    }

    fn read(request: &HttpRequest) -> Self {
        let body = request.body().bytes().unwrap().to_vec();
        let is_post = request.method() == "POST";
        let form: Form = form_urlencoded::parse(if is_post { &body } else { &[] }).into_owned().collect();
        let (service, action) = match (request.method(), request.headers().get("x-amz-target")) {
            ("GET", _) => (Service::S3, "GetObject"),
            ("PUT", _) => (Service::S3, "PutObject"),
            (_, Some(target)) => (Service::Kms, target.trim_start_matches("TrentService.")),
            _ if form.contains_key("StackName") => (Service::CloudFormation, &*form["Action"]),
            _ => (Service::Ec2, &*form["Action"]),
        };
        let path = request.uri().split_once(".invalid/").map_or("", |(_, path)| path);
        let is_create_only = request.headers().get("if-none-match") == Some("*");
        Self { service, action: action.into(), key: path.split('?').next().unwrap().into(), form, body, is_create_only }
    }

    fn error(&self, code: &str) -> String {
        let error = format!("<Error><Code>{code}</Code></Error>");
        match self.service {
            Service::CloudFormation => format!("<ErrorResponse>{error}</ErrorResponse>"),
            Service::Ec2 => format!("<Response><Errors>{error}</Errors></Response>"),
            Service::Kms => json!({"__type": code}).to_string(),
            Service::S3 => error,
        }
    }
}

impl State {
    fn is_cut_off(&mut self, instance: &str) -> bool {
        if chance(self.faults.partition) {
            self.note(instance, "is cut off from AWS");
            self.cut_off.insert(instance.into(), Instant::now() + millis(1_000..30_000));
        }
        self.cut_off.get(instance).is_some_and(|until| Instant::now() < *until)
    }

    fn answer(&mut self, caller: &str, call: &Call) -> Reply {
        let Call { service, action, form, key, body, is_create_only } = call;
        let is_throttled = !self.quotas.admits(action) || chance(self.faults.throttle);
        let reply = match service {
            Service::CloudFormation if is_throttled => Err((400, "Throttling")),
            Service::Ec2 if is_throttled => Err((503, "RequestLimitExceeded")),
            Service::Kms if is_throttled => Err((400, "ThrottlingException")),
            Service::S3 if is_throttled => Err((503, "SlowDown")),

            Service::CloudFormation => {
                self.signals.entry(form["UniqueId"].clone()).or_insert((form["Status"] == "SUCCESS", Instant::now()));
                Ok(b"<SignalResourceResponse/>".into())
            }
            Service::Ec2 => self.ec2(caller, action, form),
            Service::Kms => Ok(json!({"Plaintext": BASE64_STANDARD.encode(DATA_KEY)}).to_string().into()),
            Service::S3 if action == "GetObject" => self.objects.get(key).cloned().ok_or((404, "NoSuchKey")),
            Service::S3 if *is_create_only && self.objects.contains_key(key) => Err((412, "PreconditionFailed")),
            Service::S3 => {
                self.objects.insert(key.clone(), body.clone());
                Ok(Vec::new())
            }
        };
        let subject =
            ["VolumeId", "AllocationId", "NetworkInterfaceId", "ResourceId.1"].iter().find_map(|name| form.get(*name));
        let outcome = reply.as_ref().map_or_else(|(_, code)| *code, |_| "ok");
        self.note(caller, format!("{action}({}): {outcome}", subject.unwrap_or(key)));
        reply
    }
}
