//! KMS and CloudFormation, when they say no.

use std::time::Duration;

use berth_plan::facts::Facts;
use berth_shared::{
    sealed::{Scope, SealedAssets, Secret},
    spec::RoleKind,
};

use super::server::Server;
use crate::{
    aws::cloudformation::Delivery,
    boot::{conclusion::signal_once, progress::Progress, state::Store},
    problem::{Result, retry_for},
};

const KEY: &str = "arn:aws:kms:eu-west-1:111122223333:key/k";

async fn data_key(kms: &Server) -> Result<Secret> {
    let scope = Scope { cluster_id: "1f", role: RoleKind::Etcd };
    kms.aws().data_key(&SealedAssets::new(KEY.into(), vec![1]), scope).await
}

// KMS-2
#[tokio::test]
async fn a_throttle_with_status_400_is_waited_out_and_a_denial_names_the_key_and_its_region() {
    let kms = Server::replying(&[(400, r#"{"__type":"ThrottlingException"}"#), (200, r#"{"Plaintext":"a2V5"}"#)]);
    assert_eq!(retry_for(Duration::from_secs(60), async || data_key(&kms).await).await, Ok(Secret::new("key")));

    let denial = data_key(&Server::replying(&[(400, r#"{"__type":"AccessDeniedException"}"#)])).await.unwrap_err();
    assert_eq!(denial.cause, format!("kms:Decrypt with {KEY}: AccessDeniedException"));
}

/// Two boots of one instance, each with this outcome.
async fn signal(stack: &Server, succeeded: bool) -> Result<Option<Delivery>> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::for_instance(&folder.path().join("state"), None, Facts::default(), String::new(), || Ok(()))?;
    for _ in 0..2 {
        signal_once(&stack.aws(), &store, &Progress::new(None), "stack", "Group", succeeded).await?;
    }
    let delivery = store.get().signal;
    Ok(delivery)
}

// CFN-1
#[tokio::test]
async fn a_finished_stack_is_signalled_once_and_fails_no_boot() {
    let refusing = |message: &str| {
        let error = format!("<Error><Code>ValidationError</Code><Message>{message}</Message></Error>");
        Server::replying(&[(400, &format!("<ErrorResponse>{error}</ErrorResponse>"))])
    };
    let finished = refusing("Stack s is in UPDATE_COMPLETE state and cannot be signaled");
    assert_eq!(signal(&finished, true).await, Ok(Some(Delivery::NobodyWaiting)));
    assert_eq!(finished.heard("SignalResource").len(), 1);
    assert!(signal(&refusing("Stack s does not exist"), true).await.is_err());
}

// CFN-2
#[tokio::test]
async fn a_failed_boot_signals_failure() {
    let stack = Server::replying(&[(200, "<SignalResourceResponse/>")]);
    assert_eq!(signal(&stack, false).await, Ok(Some(Delivery::Delivered)));
    assert_eq!(stack.heard("Status=FAILURE").len(), 1);
}
