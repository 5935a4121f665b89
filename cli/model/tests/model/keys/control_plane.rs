//! The effects and the rules of the keys for the control plane.

use berth_shared::pki;
use serde_json::json;

use super::*;

/// The least that `manageCertificates: false` needs.
const NAMED: &str = "\
apiVersion: berth/v1
clusterName: named
region: eu-west-1
apiEndpoints: [{ name: default, dnsName: api.example.com }]
etcd: { internalDomainName: etcd.internal }
worker:
  nodePools: [{ name: main }]
";

const OIDC: &str = "apiServer.oidc={issuerUrl: 'https://id.example.com', clientId: k8s";

#[rustfmt::skip]
const ON_CONTROLLERS: &[(&str, &str)] = &[
    ("apiServer.flags.event_ttl=2h", r#""apiServerFlags":{"event-ttl":"2h"}"#),
    ("controllerManager.flags.v=3", r#""controllerManagerFlags":{"v":"3"}"#),
    ("scheduler.flags.v=3", r#""schedulerFlags":{"v":"3"}"#),
    ("apiServer.extraNames=[a.example.com, 203.0.113.7]", r#""extraNames":["a.example.com","203.0.113.7"]"#),
    ("apiServer.admission.enable=[AlwaysPullImages]", r#""enable-admission-plugins":"AlwaysPullImages,NodeRestriction""#),
    ("apiServer.admission.disable=[LimitRanger]", r#""disable-admission-plugins":"LimitRanger""#),
    ("apiServer.admission.eventRateLimit=[{type: User, qps: 5, burst: 9, cacheSize: 7}]",
        r#"[{"burst":9,"cacheSize":7,"qps":5,"type":"User"}]"#),
    ("apiServer.podSecurity={enforce: baseline, audit: restricted, warn: restricted}",
        r#"{"audit":"restricted","enforce":"baseline","warn":"restricted"}"#),
    ("apiServer.podSecurity.exemptNamespaces=[logs]", r#""namespaces":["kube-system","logs"]"#),
    ("apiServer.auditLog={path: /var/log/a.log, maxAge: 1, maxBackup: 2, maxSize: 3}",
        r#"{"audit-log-maxage":"1","audit-log-maxbackup":"2","audit-log-maxsize":"3","audit-log-path":"/var/log/a.log"}"#),
    ("apiServer.auditLog.policy.rules=[{level: Request}]", r#""kind":"Policy","rules":[{"level":"Request"}]"#),
    ("apiServer.oidc={issuerUrl: 'https://id.example.com', clientId: k8s, usernameClaim: email, usernamePrefix: 'u:', \
        groupsClaim: teams, groupsPrefix: 'g:'}",
        r#"{"oidc-client-id":"k8s","oidc-groups-claim":"teams","oidc-groups-prefix":"g:","oidc-issuer-url":"https://id.example.com","oidc-username-claim":"email","oidc-username-prefix":"u:"}"#),
    ("apiServer.tokenWebhook={url: 'https://a.example.com/x', credential: token, reviewVersion: v1beta1}",
        r#""credential":"token","url":"https://a.example.com/x","version":"v1beta1""#),
    ("apiServer.tokenWebhook={url: 'http://127.0.0.1:9000', cacheTTL: 5m}", r#"-webhook-cache-ttl":"5m""#),
    ("apiServer.staticTokens=true", r#""staticTokens":true"#),
];

#[rustfmt::skip]
const ON_OTHERS: &[Effect] = &[
    ("featureGates.ImageVolume=yes", KUBELETS, r#""featureGates":{"ImageVolume":true}"#),
    ("ipvs={scheduler: lc, syncPeriod: 60s, minSyncPeriod: 10s}", KUBELETS,
        r#""ipvs":{"minSyncPeriod":"10s","scheduler":"lc","syncPeriod":"60s"},"mode":"ipvs""#),
    ("tlsCertDurationDays=90", "etcd-0 etcd-1 etcd-2 controllers", r#""leaves":{"issued":{"minutes":129600}}"#),
    ("tlsCertDuration=1h30m", "etcd-0 etcd-1 etcd-2 controllers", r#""leaves":{"issued":{"minutes":90}}"#),
    ("serviceAccountIssuer={}", "issuer controllers", r#""issuer":"hosted""#),
    ("serviceAccountIssuer.url=https://id.example.com/k8s/", "issuer controllers", r#"{"url":"https://id.example.com/k8s"}"#),
];

pub fn effects() -> Vec<Row> {
    let mut rows: Vec<Row> =
        ON_OTHERS.iter().map(|(set, stacks, text)| (MINIMAL, set.to_string(), *stacks, *text)).collect();
    rows.extend(ON_CONTROLLERS.iter().map(|(set, text)| (MINIMAL, set.to_string(), "controllers", *text)));

    let authority = pki::new_authority("ca", time::OffsetDateTime::now_utc(), time::Duration::DAY).unwrap().certificate;
    let authority = format!("certificateAuthority: {authority:?}}}");
    rows.push((MINIMAL, format!("{OIDC}, {authority}"), "controllers", r#""oidcAuthority":"-----BEGIN"#));
    let webhook = format!("apiServer.tokenWebhook={{url: 'https://a.example.com', {authority}");
    rows.push((MINIMAL, webhook, "controllers", r#""tokenWebhook":{"authority":"-----BEGIN"#));
    rows.push((NAMED, "manageCertificates=false".into(), GROUPS, r#""join":"iamWithoutSigner""#));
    rows
}

/// `code path` of each warning.
fn warnings(file: &str, sets: &[&str]) -> Vec<String> {
    read(file, sets).unwrap().notes.iter().map(|note| format!("{} {}", note.code, note.path)).collect()
}

#[test]
fn what_the_control_plane_would_not_start_with_is_refused_by_name() {
    #[rustfmt::skip]
    let rows: &[(&[&str], &str)] = &[
        (&["apiServer.flags.insecure_port=0"], "removed apiServer.flags.insecure_port"),
        (&["controllerManager.flags.pod-eviction-timeout=1m"], "removed controllerManager.flags.pod-eviction-timeout"),
        (&["scheduler.flags.port=0"], "removed scheduler.flags.port"),
        (&["apiServer.flags.token-auth-file=/t"], "reserved apiServer.flags.token-auth-file"),
        (&["apiServer={flags: {audit-policy-file: /p}, auditLog: {policy: {rules: [{level: None}]}}}"], "conflict apiServer.flags.audit-policy-file"),
        (&["apiServer.flags.etcd-prefix=/x"], "reserved apiServer.flags.etcd-prefix"),
        (&["apiServer.extraNames=[10.0.0.256]"], "bad-value apiServer.extraNames.0"),
        (&["apiServer.admission.enable=[PodSecurityPolicy]"], "removed apiServer.admission.enable.0"),
        (&["apiServer.admission.enable=[EventRateLimit]"], "missing-key apiServer.admission.enable.0"),
        (&["apiServer.admission.disable=[NodeRestriction]"], "reserved apiServer.admission.disable.0"),
        (&["apiServer.admission={enable: [Priority], disable: [Priority]}"], "conflict apiServer.admission.disable.0"),
        (&["apiServer={podSecurity: {}, admission: {disable: [PodSecurity]}}"], "conflict apiServer.admission.disable.0"),
        (&["apiServer={podSecurity: {}, flags: {admission-control-config-file: /a}}"],
            "conflict apiServer.flags.admission-control-config-file"),
        (&["apiServer.admission.eventRateLimit=[{type: User, qps: 1, burst: 1}, {type: User, qps: 2, burst: 2}]"],
            "duplicate apiServer.admission.eventRateLimit.1.type"),
        (&["apiServer.auditLog.policy.omitStages=[Panic]"], "missing-key apiServer.auditLog.policy"),
        (&["apiServer.auditLog.policy.rules=[{level: All}]"], "bad-value apiServer.auditLog.policy.rules.0.level"),
        (&["apiServer.auditLog.policy.rules=[{level: None, user: [a]}]"], "unknown-key apiServer.auditLog.policy.rules.0.user"),
        (&["apiServer.oidc={issuerUrl: 'http://a.example.com', clientId: a}"], "bad-value apiServer.oidc.issuerUrl"),
        (&[&format!("{OIDC}}}"), "apiServer.flags.authentication-config=/a"], "conflict apiServer.oidc"),
        (&[&format!("{OIDC}, certificateAuthority: '-----BEGIN CERTIFICATE----- AAAA -----END CERTIFICATE-----'}}")],
            "bad-value apiServer.oidc.certificateAuthority"),
        (&["apiServer.tokenWebhook.url=http://a.example.com"], "insecure apiServer.tokenWebhook.url"),
        (&["apiServer.tokenWebhook.url=https://me:secret@a.example.com"], "bad-value apiServer.tokenWebhook.url"),
        (&["apiServer.tokenWebhook={url: 'http://localhost', credential: token}"], "conflict apiServer.tokenWebhook.url"),
        (&["featureGates.a=true"], "bad-key featureGates.a"),
        (&["ipvs.syncPeriod=60"], "bad-value ipvs.syncPeriod"),
        (&["ipvs.minSyncPeriod=1m"], "conflict ipvs.minSyncPeriod"),
    ];
    for (sets, fault) in rows {
        assert_eq!(faults(MINIMAL, sets), [*fault], "{sets:?}");
    }
}

#[test]
fn eks_refuses_what_only_berth_s_own_control_plane_has() {
    let eks = "{apiVersion: berth/v1, clusterName: demo, region: eu-west-1, eks: {}}";
    assert_eq!(faults(eks, &["apiServer.staticTokens=true", "featureGates.A=true"]), ["eks apiServer"]);
    assert_eq!(faults(eks, &["manageCertificates=false"]), ["eks manageCertificates"]);
}

#[test]
fn pod_security_exempts_the_namespace_of_each_add_on() {
    let rendered = preview(MINIMAL, &["apiServer.podSecurity.enforce=restricted", "addons.dashboard=true"]);
    let admission = &spec_json(&rendered, "controllers")["role"]["controller"]["plane"]["admission"];
    assert_eq!(admission["PodSecurity"]["exemptions"]["namespaces"], json!(["kube-system", "kubernetes-dashboard"]));
}

#[test]
fn a_doubtful_setting_draws_one_warning() {
    let unprefixed = format!("{OIDC}, groupsClaim: groups}}");
    let rows: [(&[&str], &str); 3] = [
        (&["apiServer.admission.enable=[AlwaysPullImage]"], "unknown-plugin apiServer.admission.enable.0"),
        (&[&unprefixed], "unprefixed apiServer.oidc.groupsClaim"),
        (&["ipvs={}", "kubeProxy.config.mode=iptables"], "no-effect ipvs"),
    ];
    for (sets, warning) in rows {
        assert_eq!(warnings(MINIMAL, sets), [warning], "{sets:?}");
    }
}

#[test]
fn the_authorisers_that_nodes_need_cannot_be_dropped() {
    let with = |modes| faults(MINIMAL, &[&format!("apiServer.flags={{authorization-mode: '{modes}'}}")]);
    assert_eq!(with("RBAC"), ["reserved apiServer.flags.authorization-mode"]);
    assert!(with("Node,RBAC,Webhook").is_empty());
}

#[test]
fn a_leafs_life_is_whole_minutes_and_is_given_once() {
    for life in ["1m", "150s", "999999h"] {
        assert_eq!(faults(MINIMAL, &[&format!("tlsCertDuration={life}")]), ["bad-value tlsCertDuration"]);
    }
    assert_eq!(faults(MINIMAL, &["tlsCertDuration=2h", "tlsCertDurationDays=30"]), ["conflict tlsCertDuration"]);
    assert_eq!(warnings(MINIMAL, &["tlsCertDuration=2m"]), ["short-lived tlsCertDuration"]);
}

#[test]
fn an_own_pki_needs_names_that_are_known_in_advance_and_says_what_it_costs() {
    let own = "manageCertificates=false";
    assert_eq!(faults(MINIMAL, &[own]), ["missing-key apiEndpoints.0.dnsName", "missing-key etcd.internalDomainName"]);
    assert_eq!(faults(NAMED, &[own, "join=token"]), ["conflict join"]);
    let found = warnings(NAMED, &[own, "tlsCertDurationDays=90"]);
    assert_eq!(found, ["no-effect tlsCertDurationDays", "no-signer manageCertificates"]);
}

#[test]
fn feature_gates_reach_every_component_under_its_own() {
    let sets = [
        "featureGates={A: true, B: true}",
        "scheduler.flags.feature-gates=B=false",
        "worker.nodePools.main.kubelet.config.featureGates.B=false",
    ];
    let rendered = preview(MINIMAL, &sets);
    let plane = &spec_json(&rendered, "controllers")["role"]["controller"]["plane"];
    assert_eq!(plane["apiServerFlags"]["feature-gates"], "A=true,B=true");
    assert_eq!(plane["controllerManagerFlags"]["feature-gates"], "A=true,B=true");
    assert_eq!(plane["schedulerFlags"]["feature-gates"], "A=true,B=true,B=false");
    let worker = &spec_json(&rendered, "pool-main")["role"]["worker"];
    assert_eq!(worker["kubeletConfig"]["featureGates"], json!({ "A": true, "B": false }));
    assert_eq!(worker["kubeProxyConfig"]["featureGates"], json!({ "A": true, "B": true }));
}

#[test]
fn only_the_issuer_s_two_documents_are_public_in_a_bucket_of_their_own() {
    let rendered = preview(MINIMAL, &["serviceAccountIssuer={}", "region=cn-north-1"]);
    let url = "https://berth-issuer-preview.s3.cn-north-1.amazonaws.com.cn";
    assert_eq!(properties(&rendered, "issuer", "Provider")["Url"], url);
    let objects = [".well-known/openid-configuration", "openid/v1/jwks"];
    let objects = objects.map(|key| format!("arn:aws-cn:s3:::berth-issuer-preview/{key}"));
    assert_eq!(
        properties(&rendered, "issuer", "BucketPolicy")["PolicyDocument"]["Statement"],
        json!([{ "Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": objects }])
    );
    assert_eq!(properties(&rendered, "base", "Bucket")["PublicAccessBlockConfiguration"]["BlockPublicPolicy"], true);

    let elsewhere = template(&preview(MINIMAL, &["serviceAccountIssuer.url=https://id.example.com"]), "issuer");
    assert_eq!(elsewhere["Resources"].as_object().unwrap().keys().collect::<Vec<_>>(), ["Provider"]);
}
