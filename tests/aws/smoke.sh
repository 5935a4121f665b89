#!/bin/bash
# Brings up a small cluster in a real AWS account, disturbs it, probes what berth assumes of AWS, and removes it.
# Run it with `make test-aws`. docs/testing/assumptions.md describes it.
#
#   smoke.sh notice             says what it would do, and fails unless BILL_ACCOUNT and REGION are set
#   smoke.sh run [--set=K=V]…   needs BINARIES too: the folder of berth and berth-agent
#   smoke.sh clean FOLDER       removes what an interrupted run has left
set -euo pipefail

here=$(dirname "$(realpath "$0")")
pod_image=${POD_IMAGE:-public.ecr.aws/docker/library/busybox:1.36}

step() { printf '\n--- %s\n' "$*"; }
refuse() { echo "$*" >&2 && exit 2; }
fail() { echo "error: $*" >&2 && exit 1; }

notice() {
  cat <<END
This test costs money: an estimated 0.40 US dollars an hour, for an estimated hour and a half. It has never been run on AWS.
It needs an administrator's credentials, and creates, under a new name that starts with berth-smoke-:
  a VPC with 3 NAT gateways, and a load balancer that shows the Kubernetes API to the internet;
  5 small instances (6 during a roll), their disks, and 3 data volumes;
  5 IAM roles, a bucket and a KMS key.
It deletes them all at the end, also after a failure. AWS keeps the key, disabled and unbilled, for 7 more days.
END
  [[ ${BILL_ACCOUNT:-} =~ ^[0-9]{12}$ && -n ${REGION:-} ]] ||
    refuse "Nothing was done. To agree, name the account that pays: make test-aws BILL_ACCOUNT=123456789012 REGION=eu-west-1"
}

sign_in() {
  [[ -x ${BINARIES:-}/berth && -x $BINARIES/berth-agent ]] || refuse "BINARIES must be a folder with berth and berth-agent"
  BINARIES=$(realpath "$BINARIES")
  PATH=$BINARIES:$PATH
  for program in aws kubectl; do
    command -v $program >/dev/null || refuse "$program is not on the PATH"
  done
  # An older one ignores AWS_ENDPOINT_URL, and so might not talk to the AWS that berth talks to.
  if ! [[ $(aws --version) =~ ^aws-cli/([12])\.([0-9]+) ]] || ((BASH_REMATCH[2] < (BASH_REMATCH[1] == 1 ? 29 : 13))); then
    refuse "the AWS CLI must be version 1.29 or 2.13, or later"
  fi
  export AWS_REGION=$REGION AWS_DEFAULT_REGION=$REGION AWS_DEFAULT_OUTPUT=text AWS_PAGER=
  local account
  account=$(aws sts get-caller-identity --query Account)
  [[ $account == "$BILL_ACCOUNT" ]] || refuse "Nothing was done: these credentials are for $account, not $BILL_ACCOUNT"
}

# Tries a command every 10 seconds, for 15 minutes.
eventually() {
  local what=$1 deadline=$((SECONDS + 900)) said
  shift
  until said=$("$@" 2>&1); do
    ((SECONDS < deadline)) || fail "gave up waiting until $what: $said"
    sleep 10
  done
  echo "$what"
}

# Sets what AWS did against a pattern for what berth assumes. A surprise fails the test, but only at its end.
probe() {
  local assumption=$1 pattern=$2 seen=$3
  if [[ $seen =~ $pattern ]]; then
    echo "as assumed: $assumption"
  else
    echo "NOT AS ASSUMED: $assumption. Seen: $seen"
  fi | tee -a probes.txt
}

# All that a command prints, whether or not it succeeds.
outcome() { "$@" 2>&1 || true; }

stack_field() { aws cloudformation describe-stacks --stack-name "$name-$1" --query "Stacks[0].$2"; }
output_of() { stack_field "$1" "Outputs[?OutputKey=='$2'].OutputValue"; }

pool_field() {
  local group
  group=$(aws cloudformation describe-stack-resources --stack-name "$name-pool-main" --logical-resource-id Group \
    --query 'StackResources[0].PhysicalResourceId')
  aws autoscaling describe-auto-scaling-groups --auto-scaling-group-names "$group" --query "AutoScalingGroups[0].$1"
}
pool_version() { pool_field MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.Version; }
workers() { pool_field "Instances[?LifecycleState=='InService'].InstanceId"; }

holder_of() { aws ec2 describe-volumes --volume-ids "$1" --query 'Volumes[0].Attachments[0].InstanceId'; }
interface_field() {
  aws ec2 describe-network-interfaces --query "NetworkInterfaces[0].$1" \
    --filters "Name=tag:berth:cluster,Values=$name" Name=tag:berth:name,Values=etcd-0
}

has_passed_on() { [[ $(holder_of "$1") =~ ^i- && $(holder_of "$1") != "$2" ]]; }
etcd_is_whole() { [[ $(berth etcd status --json | grep -c '"isHealthy": true') == 3 ]]; }
has_two_ready_nodes() { [[ $(kubectl get nodes --no-headers | awk '{ print $2 }' | xargs) == "Ready Ready" ]]; }
pod_has_said() { kubectl logs hello | grep "$1"; }

create() {
  step "create the cluster"
  berth apply --yes
  berth kubeconfig >"$KUBECONFIG"
  eventually "both nodes are Ready" has_two_ready_nodes
  for workload in daemonset/kube-flannel daemonset/aws-cloud-controller-manager deployment/coredns; do
    kubectl --namespace kube-system rollout status --timeout=10m $workload
  done
  berth plan --detailed-exitcode || fail "a plan right after the apply is not empty"

  step "run a pod"
  eventually "the pod is admitted" kubectl run hello --image "$pod_image" --command -- sh -c \
    'until nslookup kubernetes.default.svc.cluster.local; do sleep 1; done; echo resolved; exec sleep 9999'
  eventually "it has resolved the API's name" pod_has_said '^resolved$'
  kubectl delete pod hello --now
}

replace_a_member() {
  step "terminate the instance of etcd-0"
  kubectl create configmap note --from-literal=text=kept
  local volume old
  volume=$(output_of berths Etcd0Volume)
  old=$(holder_of "$volume")
  aws autoscaling terminate-instance-in-auto-scaling-group --instance-id "$old" --no-should-decrement-desired-capacity >/dev/null
  eventually "another instance has $volume" has_passed_on "$volume" "$old"
  eventually "all three members are healthy" etcd_is_whole
  [[ $(interface_field Attachment.InstanceId) == "$(holder_of "$volume")" ]] || fail "the address did not follow the volume"
  [[ $(kubectl get configmap note --output 'jsonpath={.data.text}') == kept ]] || fail "the note is gone"
  berth etcd snapshot
}

probe_calls() {
  step "probe single calls"
  local volume member
  volume=$(output_of berths Etcd0Volume)
  member=$(holder_of "$volume")
  probe "a finished stack says that it cannot be signaled" 'ValidationError.*cannot be signaled' "$(
    outcome aws cloudformation signal-resource --stack-name "$name-etcd-0" --logical-resource-id Group \
      --unique-id "$member" --status SUCCESS
  )"
  probe "attaching a volume again is refused as a race" 'VolumeInUse|IncorrectState|InvalidParameterValue' "$(
    outcome aws ec2 attach-volume --volume-id "$volume" --instance-id "$member" --device /dev/sdp
  )"
  probe "attaching an interface again is refused as a race" 'InvalidNetworkInterface.InUse|InvalidParameterValue' "$(
    outcome aws ec2 attach-network-interface --network-interface-id "$(interface_field NetworkInterfaceId)" \
      --instance-id "$member" --device-index 1
  )"
  probe "a launch template tags the primary interface" '^eni-' "$(
    outcome aws ec2 describe-network-interfaces --query 'NetworkInterfaces[].NetworkInterfaceId' \
      --filters "Name=attachment.instance-id,Values=$(workers)" Name=tag:berth:group,Values=pool-main
  )"
  probe "an escaped character in a template reaches its resource" '^i-' "$(
    outcome aws ec2 describe-instances --instance-ids "$(workers)" --filters Name=tag:Probe,Values=café \
      --query 'Reservations[].Instances[].InstanceId'
  )"
  probe "GetTemplate keeps such an escape" 'caf(\\u00e9|é)' "$(
    outcome aws cloudformation get-template --stack-name "$name-pool-main" --output json | grep caf
  )"
}

roll_the_pool() {
  step "roll the pool"
  local old
  old=$(workers)
  berth roll main --yes
  [[ $(workers) != *"$old"* ]] || fail "the roll has left $old in service"
  eventually "the old Node is gone" has_two_ready_nodes
}

probe_a_failed_update() {
  step "keep an update that no node survives, and then roll it back"
  local good told
  good=$(pool_version)
  told=$(outcome berth apply --yes --keep-failed --set worker.nodePools.main.kubelet.flags.no-such-flag=x)
  echo "$told"
  probe "a group takes a new launch template with rollback off" 'unknown flag: --no-such-flag' "$told"
  probe "the failure is kept" '^UPDATE_FAILED$' "$(stack_field pool-main StackStatus)"
  probe "the failed group stays on the new template" "^$((good + 1))\$" "$(pool_version)"
  berth apply --yes --cancel
  probe "a rollback returns the group to the template that it had" "^$good\$" "$(pool_version)"
  probe "a rollback returns the group to its size" '^1$' "$(pool_field DesiredCapacity)"
  berth plan --detailed-exitcode || fail "a plan after the rollback is not empty"
  eventually "both nodes are Ready" has_two_ready_nodes
}

# Runs a command, and prints nothing if its error matches the pattern.
unless_gone() {
  local pattern=$1 said
  shift
  said=$("$@" 2>&1) && echo "$said" && return
  [[ $said =~ $pattern ]] || fail "$said"
}

delete_bucket() {
  local versions
  for _ in {1..100}; do
    versions=$(unless_gone NoSuchBucket aws s3api list-object-versions --bucket "$1" --no-paginate --output json \
      --query '{Objects: [Versions, DeleteMarkers][].{Key: Key, VersionId: VersionId}}')
    [[ $versions == *'"Key"'* ]] || break
    echo "$versions" >versions.json
    aws s3api delete-objects --bucket "$1" --delete file://versions.json >/dev/null
  done
  unless_gone NoSuchBucket aws s3api delete-bucket --bucket "$1"
}

# The base stack goes last, since only it names the bucket and the key.
clean() {
  step "remove $name"
  berth destroy --yes --delete-data
  local base bucket key
  base=$(unless_gone 'does not exist' stack_field base StackId)
  if [[ -n $base ]]; then
    bucket=$(output_of base Bucket)
    key=$(output_of base KeyArn)
    [[ $bucket != "$name"-base-* ]] || delete_bucket "$bucket"
    [[ $key != arn:* ]] ||
      unless_gone 'KMSInvalidState|NotFound' aws kms schedule-key-deletion --key-id "$key" --pending-window-in-days 7
    aws cloudformation delete-stack --stack-name "$name-base"
    aws cloudformation wait stack-delete-complete --stack-name "$name-base"
  fi
  echo "Nothing of $name is left."
}

# In a process of its own, where the first error stops the cleaning.
finish() {
  local status=$?
  ((status == 0)) || outcome berth logs >boots.txt
  "$here/smoke.sh" clean "$PWD" || {
    echo "AWS IS STILL BILLING for $name. Mend the cause, then run:" >&2
    echo "  BILL_ACCOUNT=$BILL_ACCOUNT REGION=$REGION BINARIES=$BINARIES $here/smoke.sh clean $PWD" >&2
    status=1
  }
  ((status == 0)) && echo "Passed." || echo "Failed. See $PWD." >&2
  exit $status
}

run() {
  notice
  sign_in
  cd "$(mktemp -d -t berth-smoke.XXXXXX)"
  name=berth-smoke-$(od -An -N4 -tx4 /dev/urandom | tr -d ' ')
  export KUBECONFIG=$PWD/kubeconfig
  echo "The cluster is $name, and its folder is $PWD."
  berth import -f "$here/cluster.yaml" "$@" --set "clusterName=$name" --set "region=$REGION" >cluster.yaml
  berth lock

  trap finish EXIT
  trap 'exit 130' INT TERM HUP
  create
  replace_a_member
  probe_calls
  roll_the_pool
  probe_a_failed_update
  eventually "all three members are still healthy" etcd_is_whole
  ! grep '^NOT AS ASSUMED' probes.txt || fail "AWS did not do all that berth assumes"
}

case ${1:-} in
notice) notice ;;
run) run "${@:2}" ;;
clean)
  notice >/dev/null
  sign_in
  cd "${2:?name the folder that the run printed}"
  name=$(sed -n 's/^clusterName: //p' cluster.yaml)
  [[ $name =~ ^berth-smoke-[0-9a-f]{8}$ ]] || refuse "Nothing was done: $PWD is not the folder of a smoke test"
  clean
  ;;
*) refuse "usage: smoke.sh notice | run [--set=KEY=VALUE]… | clean FOLDER" ;;
esac
