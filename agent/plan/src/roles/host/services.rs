//! The environment of an instance's services, and the services that any role may run.

use berth_shared::spec::{BIN_DIR, Variable};

use super::Host;
use crate::{
    claim, paths,
    step::{Action, File, HostAction, StepId},
    unit::Service,
};

const LOGS: &str = "berth-logs";
/// As a package installs it, and as Ubuntu's snap does.
const SSM_UNITS: [&str; 2] = ["amazon-ssm-agent.service", "snap.amazon-ssm-agent.amazon-ssm-agent.service"];

impl Host<'_> {
    /// Gives a service the proxy, if there is one.
    pub fn proxied(&self, service: Service) -> Service {
        if self.inputs.launch.proxy.is_some() { service.line(proxy_line()) } else { service }
    }

    pub(super) fn service_files(&self) -> Vec<File> {
        let (host, launch) = (&self.inputs.spec.host, self.inputs.launch);
        let mut files = Vec::from_iter(self.aws_environment().into_iter().chain(self.proxy_environment()));
        if let Some(group) = &host.log_group {
            let stream = format!("{}/{}", launch.group, self.inputs.facts.instance_id);
            let flags = [("region", &self.inputs.facts.region), ("group", group), ("stream", &stream)];
            let service = Service::of_agent(LOGS, "ship-logs", "Send the journal to CloudWatch Logs").flags(flags);
            files.push(self.proxied(service).file());
        }
        if host.ssm_agent && launch.proxy.is_some() {
            let drop_in = format!("[Service]\n{}\n", proxy_line());
            files.extend(
                SSM_UNITS.map(|unit| File::public(format!("{}/{unit}.d/berth-proxy.conf", paths::UNITS), &drop_in)),
            );
        }
        files
    }

    pub(super) fn ship_logs(&mut self, units_loaded: StepId) {
        if self.inputs.spec.host.log_group.is_some() {
            self.plan.add("ship logs", &[units_loaded], Action::Start(Service::name_of(LOGS)));
        }
    }

    /// After the operator's cloud-config and units, which may be what installs it.
    pub(super) fn start_ssm_agent(&mut self) {
        if self.inputs.spec.host.ssm_agent {
            let units = SSM_UNITS.map(String::from).into();
            self.when_prepared("start SSM agent", &[], Action::Host(HostAction::StartSsmAgent { units }));
        }
    }

    fn aws_environment(&self) -> Option<File> {
        let value = |variable: &Variable| match variable {
            Variable::Text(text) => Some(text.clone()),
            Variable::Expression(index) => self.inputs.launch.expressions.get(*index).cloned(),
        };
        let variables = &self.inputs.spec.host.environment;
        let variables: Vec<_> = variables.iter().map(|(name, variable)| (name.as_str(), value(variable))).collect();
        (!variables.is_empty()).then(|| File::public(paths::AWS_ENVIRONMENT, claim::environment(&variables)))
    }

    /// Only root may read it, since a proxy's URL can hold a password.
    fn proxy_environment(&self) -> Option<File> {
        let launch = self.inputs.launch;
        let eks = launch.eks_endpoint.iter().map(|url| url.trim_start_matches("https://"));
        let api_hosts: Vec<_> = launch.api_host.iter().map(String::as_str).chain(eks).collect();
        let variables = launch.proxy.as_ref()?.environment(&api_hosts);
        let variables: Vec<_> = variables.iter().map(|(name, value)| (name.as_str(), Some(value.clone()))).collect();
        Some(File { mode: 0o600, ..File::public(paths::PROXY_ENVIRONMENT, claim::environment(&variables)) })
    }
}

/// Puts berth's programs before the image's.
pub fn path_line() -> String {
    format!("Environment=PATH={BIN_DIR}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
}

fn proxy_line() -> String {
    format!("EnvironmentFile={}", paths::PROXY_ENVIRONMENT)
}
