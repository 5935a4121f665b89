//! Exit codes, and what goes to which stream.

use crate::sandbox::Sandbox;

#[test]
fn bad_usage_exits_2_with_nothing_on_stdout() {
    let sandbox = Sandbox::with_folder();
    for (arguments, message) in [
        ("", "Usage"),
        ("launch", "launch"),
        ("render", "--out"),
        ("logs pools", "instance id"),
        ("kubeconfig --ttl 8", "1h30m"),
        ("lock --download-base mirror.example", "https://"),
        ("validate --set etcd.cuont=3", "etcd.cuont"),
    ] {
        assert_eq!(sandbox.run(arguments).says(2, message).stdout, "");
    }
}

#[test]
fn without_aws_a_command_exits_1_names_the_call_and_changes_no_file() {
    let sandbox = Sandbox::with_folder();
    let before = sandbox.tree("");
    for (arguments, call) in [
        ("apply --yes --json", "sts:GetCallerIdentity"),
        ("destroy --yes", "sts:GetCallerIdentity"),
        ("status --json", "cloudformation:DescribeStacks"),
        ("logs", "cloudformation:DescribeStacks"),
        ("kubeconfig", "cloudformation:DescribeStacks"),
        ("lock --update", "ssm:GetParameter"),
    ] {
        let run = sandbox.run(arguments).says(1, &format!("error: {call}")).says(1, "\nremedy: ");
        assert!(run.stdout.is_empty() && !run.stderr.contains('{'), "{run:#?}");
    }
    assert_eq!(sandbox.tree(""), before);
}

#[test]
fn the_schema_is_json_on_stdout() {
    let run = Sandbox::empty().run("schema");
    assert_eq!((run.code, run.stderr.as_str()), (0, ""));
    assert!(run.json()["properties"]["clusterName"].is_object());
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let sandbox = Sandbox::with_file();
    for (arguments, code) in [("schema", 0), ("validate --json", 0), ("validate -f absent", 2)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = sandbox.command(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(code), "{arguments}");
    }
}
