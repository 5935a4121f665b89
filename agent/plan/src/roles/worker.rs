//! A worker: no CA key and no EC2 call. It joins with the bootstrap token.

use berth_shared::{
    sealed::BOOTSTRAP_TOKEN,
    spec::{API_PORT, Node},
};

use super::{
    PlanError,
    host::Host,
    node::{Kubelet, api},
};
use crate::{
    paths,
    step::{Action, Credential, SecretFile, SecretForm},
};

pub fn plan(host: &mut Host<'_>, node: &Node) -> Result<(), PlanError> {
    let api_host = host.inputs.launch.api_host.as_ref().ok_or_else(|| PlanError::Missing("api-host".into()))?;
    let url = format!("https://{api_host}:{API_PORT}");
    let token =
        SecretFile { path: paths::secret(BOOTSTRAP_TOKEN), asset: BOOTSTRAP_TOKEN.into(), form: SecretForm::Plain };
    let bootstrap = api(url.clone(), Credential::Token(token.path.clone()));
    let certificate = Credential::Certificate(format!("{}/kubelet-client-current.pem", paths::KUBELET_PKI));
    let kubelet = Kubelet { node, api: api(url, certificate), bootstrap: Some(bootstrap.clone()) };

    let prepared = host.prepare(kubelet.files(host)?, &kubelet.programs(host.inputs.facts));
    let mut api_ready = Vec::new();
    let mut secrets = Vec::new();
    if host.is_first_boot() {
        let unsealed = host.unseal();
        let written = host.plan.add("write secrets", &[unsealed], Action::WriteSecrets(vec![token]));
        // Discovery is closed to anonymous callers, so an answer shows that the token is known.
        let accepted = Action::AwaitHealth { probe: bootstrap.at("/api"), unit: None };
        api_ready.push(host.plan.add("reach API", &[written, prepared.units_loaded], accepted));
        secrets.push(written);
    }
    host.customise(&secrets);
    kubelet.run(host, &api_ready);
    Ok(())
}
