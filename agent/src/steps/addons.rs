//! Applies the cluster's add-ons, with upstream's files from the bucket.

use berth_plan::step::Probe;
use berth_shared::{
    digest::Digest,
    manifests::{Api, Application, Method, Prepared, Reply},
    spec::Manifest,
};
use futures::future::try_join_all;

use super::Node;
use crate::{
    boot::progress::StepLog,
    host::http,
    problem::{Context, Pace, Problem, Result},
};

const REMEDY: &str = "correct or remove it under `addons` or `manifests`, and run `berth apply` again";

impl Node<'_> {
    pub(super) async fn apply_manifests(&self, log: &StepLog<'_>, api: &Probe, manifests: &[Manifest]) -> Result<()> {
        let prepared = try_join_all(manifests.iter().map(|manifest| self.prepare_manifest(log, manifest))).await?;
        let (mut application, server) = (Application::new(prepared), Server(api));
        let attempt = async || {
            let problem = |cause, may_pass| if may_pass { Problem::waiting(cause) } else { Problem::fatal(cause) };
            application.run(&server).await.map_err(|error| problem(error.cause, error.may_pass).remedy(REMEDY))
        };
        log.note(log.retry(Pace::Remote, attempt).await?.to_string());
        Ok(())
    }

    async fn prepare_manifest(&self, log: &StepLog<'_>, manifest: &Manifest) -> Result<Prepared> {
        let fetch = async |digest: &Digest| {
            let key = self.instance.launch.layout.binary(digest);
            let file = log.retry(Pace::Remote, async || self.instance.bucket.get(&key).await).await;
            let file = file.remedy("run `berth apply` again, which uploads it")?;
            if Digest::of(&file) != *digest {
                let problem = Problem::fatal(format!("{key} has been changed"));
                return Err(problem.remedy("delete that object, and run `berth apply` again"));
            }
            Ok(file)
        };
        let files = try_join_all(manifest.files.iter().map(fetch)).await?;
        Prepared::new(manifest, &files).context(&manifest.name).remedy(REMEDY)
    }
}

pub struct Server<'a>(pub &'a Probe);

impl Api for Server<'_> {
    async fn send(&self, method: Method<'_>, path: &str) -> Result<Reply, String> {
        let exchange = async {
            let mut request = http::request(&self.0.at(path), method.name().parse()?).await?;
            if let Method::Apply(object) = method {
                request = request.header("content-type", Method::APPLY_TYPE).body(object.to_string());
            }
            let response = request.send().await?;
            Ok(Reply::new(response.status().as_u16(), &response.bytes().await?))
        };
        exchange.await.map_err(|problem: Problem| problem.cause)
    }
}
