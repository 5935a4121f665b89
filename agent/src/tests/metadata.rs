//! A metadata service that is slow, down or behind a proxy's variables.

use std::{fs, process::Command, time::Duration};

use aws_credential_types::provider::ProvideCredentials;
use berth_plan::facts::Facts;

use super::{
    is_rerun, rerun,
    server::{HANG_UP, Server},
};
use crate::{
    aws::{Aws, imds::Imds},
    boot::{identity::recall, state::Store},
    problem::{Problem, causes, retry_for},
};

// IMDS-1
#[tokio::test]
async fn a_throttle_and_a_dropped_connection_are_waited_out() {
    let server = Server::replying(&[(429, ""), (200, "token"), (HANG_UP, ""), (429, ""), (200, "#!/bin/sh")]);
    let imds = server.imds();
    let user_data = retry_for(Duration::from_secs(60), async || imds.user_data().await).await;
    assert_eq!(user_data, Ok(Some("#!/bin/sh".into())));
}

// IMDS-2
#[tokio::test]
async fn credentials_that_do_not_come_are_put_down_to_the_instance_profile() {
    let error = Server::replying(&[(200, "token"), (404, "")]).imds().provide_credentials().await.unwrap_err();
    assert!(causes(&error).any(|cause| cause.contains("the instance profile may be missing")), "{error:?}");
}

// BOOT-1, IMDS-3
#[tokio::test(start_paused = true)]
async fn without_metadata_a_node_stays_what_it_was_and_a_new_one_fails() {
    let (folder, imds) = (tempfile::tempdir().unwrap(), Server::replying(&[(401, "")]).imds());
    let path = folder.path().join("node.json");
    let boot = async || recall(&imds, &path, || panic!("nothing is to be forgotten")).await;
    assert!(boot().await.is_err() && !path.exists());

    let facts = Facts { instance_id: "i-1".into(), ..Facts::default() };
    Store::for_instance(&path, None, facts, "#!/bin/sh".into(), || Ok(())).unwrap();
    let before = fs::read(&path).unwrap();
    assert_eq!(boot().await.unwrap().get().facts.instance_id, "i-1");
    assert_eq!(fs::read(&path).unwrap(), before);
}

// PROXY-1
#[tokio::test]
async fn a_proxy_carries_the_calls_to_aws_and_none_for_metadata() {
    if is_rerun() {
        let aws = Aws::new("eu-west-1", Imds::from_environment().unwrap());
        return aws.tag_as_formatted("vol-1").await.unwrap();
    }
    let keys = r#"{"AccessKeyId":"a","SecretAccessKey":"b","Token":"c","Expiration":"2999-01-01T00:00:00Z"}"#;
    let metadata = Server::replying(&[(200, "token"), (200, "role"), (200, keys)]);
    let (proxy, ec2) = (Server::replying(&[(200, "<CreateTagsResponse/>")]), Server::replying(&[(500, "")]));
    let variables = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
    rerun(
        Command::new("/usr/bin/env")
            .env_clear()
            .envs(variables.map(|name| (name, &proxy.url)))
            .envs([("AWS_EC2_METADATA_SERVICE_ENDPOINT", &metadata.url), ("AWS_ENDPOINT_URL", &ec2.url)]),
    );
    assert_eq!([&metadata, &proxy, &ec2].map(|server| server.heard("").len()), [3, 1, 0]);
    assert_eq!(proxy.heard("Action=CreateTags").len(), 1);
}

// IMDS-1
#[tokio::test(start_paused = true)]
async fn retries_back_off_and_no_two_nodes_keep_step() {
    let attempts = async || {
        let (start, mut times) = (tokio::time::Instant::now(), Vec::new());
        let refused = async || {
            times.push(start.elapsed());
            Err::<(), _>(Problem::waiting("503"))
        };
        retry_for(Duration::from_secs(30), refused).await.unwrap_err();
        times
    };
    let (one, other) = (attempts().await, attempts().await);
    assert!((15..40).contains(&one.len()) && one != other, "{one:?}");
}
