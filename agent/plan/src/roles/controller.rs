//! A controller: the control plane, talking to itself on localhost, and a tainted node beside it.

use berth_shared::{
    pki::Authority,
    spec::{Controller, Join, Leaves, Taint},
};
use serde_json::json;

use super::{
    PlanError,
    control_plane::{self as plane, ADMIN, API_SERVER, CONTROLLER_MANAGER, ETCD_CLIENT, SCHEDULER, local_api},
    host::Host,
    identity,
    node::Kubelet,
    rbac,
};
use crate::{
    paths,
    step::{Action, Credential, Object, Probe},
};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

pub fn plan(host: &mut Host<'_>, controller: &Controller) -> Result<(), PlanError> {
    let inputs = host.inputs;
    let api_host = inputs.launch.api_host.as_ref().ok_or_else(|| PlanError::Missing("api-host".into()))?;

    let mut node = controller.node.clone();
    node.taints.push(Taint { key: CONTROL_PLANE_ROLE.into(), value: String::new(), effect: "NoSchedule".into() });
    let kubelet = Kubelet { node: &node, api: plane::kubelet_api(inputs.spec), bootstrap: None };
    let webhook = identity::files(host, controller, plane::operator_webhook(controller));
    let files = [kubelet.files(host)?, plane::files(inputs, controller), webhook].concat();
    let prepared = host.prepare(files, &kubelet.programs(inputs.facts));

    let unsealed = host.unseal();
    let certificates = Action::IssueCertificates(plane::certificates(inputs, controller, api_host));
    let issued = host.plan.add("issue certificates", &[unsealed], certificates);
    let secrets = host.plan.add("write secrets", &[unsealed], Action::WriteSecrets(plane::secrets(&controller.plane)));
    let mut credentials = vec![issued, secrets];
    if inputs.spec.leaves != Leaves::Shipped {
        credentials.push(host.plan.add("enable signing", &[unsealed], plane::signing()));
    }
    let credentials = host.on_first_boot(&credentials);
    host.customise(&credentials);
    let webhook = identity::serve(host);

    // The API server exits if etcd is not there when it starts.
    let etcd = Probe {
        url: "/health".into(),
        authority: Some(paths::authority(Authority::Etcd)),
        credential: Credential::Certificate(paths::leaf(ETCD_CLIENT)),
    };
    let etcd =
        host.plan.add("reach etcd", &[credentials, vec![prepared.units_loaded]].concat(), Action::FindEtcd(etcd));
    let admin = local_api(ADMIN);
    let api_ready = host.serve(API_SERVER, &[etcd, webhook], admin.at("/readyz"));
    host.serve(CONTROLLER_MANAGER, &[api_ready], plane::health(10257));
    host.serve(SCHEDULER, &[api_ready], plane::health(10259));

    if !host.is_first_boot() {
        kubelet.run(host, &[], &[]);
        return Ok(());
    }
    let apply = |objects| Action::Apply { api: admin.clone(), objects };
    let roles = host.plan.add("apply roles", &[api_ready], apply(rbac::objects()));
    if node.join == Join::Token {
        let allowed = host.plan.add("allow bootstrap token", &[api_ready], apply(rbac::for_bootstrap_token()));
        let publish = Action::PublishBootstrapToken { api: admin.clone() };
        host.plan.add("publish bootstrap token", &[roles, allowed], publish);
    }
    // Even with none, as there may be earlier ones to remove. Nothing waits for this: the Node waits for its pods.
    let manifests = controller.addons.manifests.clone();
    host.plan.add("apply add-ons", &[roles], Action::ApplyManifests { api: admin.clone(), manifests });
    let registered = kubelet.run(host, &[api_ready], &[roles]);
    host.plan.add("label node", &[registered], apply(vec![role_label(&inputs.facts.instance_id)]));
    if let Some(target_group) = inputs.launch.api_target_group.clone() {
        host.plan.add("load balancer healthy", &[api_ready], Action::AwaitLoadBalancer { target_group });
    }
    Ok(())
}

/// A kubelet may not give itself a role.
fn role_label(node: &str) -> Object {
    let metadata = json!({"name": node, "labels": {CONTROL_PLANE_ROLE: ""}});
    Object {
        path: format!("/api/v1/nodes/{node}"),
        body: json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}),
    }
}
