//! A worker: no CA key, and no EC2 call unless it has a berth. Unless it joins by token, it has no secret either.

use berth_shared::{
    sealed::BOOTSTRAP_TOKEN,
    spec::{API_PORT, Join, Node},
};

use super::{
    Inputs, PlanError,
    host::Host,
    node::{Kubelet, api},
};
use crate::{
    paths,
    step::{Action, Credential, File, Probe, SecretFile, SecretForm},
};

/// Where EKS's own images keep it.
const EKS_AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";

pub fn plan(host: &mut Host<'_>, node: &Node) -> Result<(), PlanError> {
    let kubelet = kubelet(host.inputs, node)?;
    let mut files = kubelet.files(host)?;
    if let Join::Eks { .. } = node.join {
        files.push(File::public(EKS_AUTHORITY, required(&host.inputs.launch.eks_authority, "eks-authority")?));
    }
    let prepared = host.prepare(files, &kubelet.programs(host.inputs.facts));
    let mut api_ready = Vec::new();
    let mut secrets = Vec::new();
    if host.is_first_boot() {
        if node.join == Join::Token {
            let token = SecretFile {
                path: paths::secret(BOOTSTRAP_TOKEN),
                asset: BOOTSTRAP_TOKEN.into(),
                form: SecretForm::Plain,
            };
            let unsealed = host.unseal();
            secrets.push(host.plan.add("write secrets", &[unsealed], Action::WriteSecrets(vec![token])));
        }
        // Discovery is closed to anonymous callers, so an answer shows that the credential is accepted.
        let probe = kubelet.bootstrap.as_ref().unwrap_or(&kubelet.api).at("/api");
        let needs = [secrets.as_slice(), &[prepared.units_loaded]].concat();
        api_ready.push(host.plan.add("reach API", &needs, Action::AwaitHealth { probe, unit: None }));
    }
    host.customise(&secrets);
    kubelet.run(host, &api_ready, &[]);
    Ok(())
}

/// Where there is a signer, the kubelet trades its first credential for a certificate, and then needs no AWS service.
pub fn kubelet<'a>(Inputs { spec, launch, facts, .. }: Inputs<'_>, node: &'a Node) -> Result<Kubelet<'a>, PlanError> {
    let iam = |cluster: &str| Credential::Iam { cluster: cluster.into(), region: facts.region.clone() };
    let url = || required(&launch.api_host, "api-host").map(|host| format!("https://{host}:{API_PORT}"));
    let first = match &node.join {
        Join::Iam | Join::IamWithoutSigner => api(url()?, iam(&spec.cluster_id)),
        Join::Token => api(url()?, Credential::Token(paths::secret(BOOTSTRAP_TOKEN))),
        Join::Eks { cluster } => Probe {
            url: required(&launch.eks_endpoint, "eks-endpoint")?.trim_end_matches('/').into(),
            authority: Some(EKS_AUTHORITY.into()),
            credential: iam(cluster),
        },
    };
    if !node.join.has_signer() {
        return Ok(Kubelet { node, api: first, bootstrap: None });
    }
    let credential = Credential::Certificate(format!("{}/kubelet-client-current.pem", paths::KUBELET_PKI));
    Ok(Kubelet { node, api: Probe { credential, ..first.clone() }, bootstrap: Some(first) })
}

fn required<'a>(value: &'a Option<String>, key: &str) -> Result<&'a str, PlanError> {
    value.as_deref().ok_or_else(|| PlanError::Missing(key.into()))
}
