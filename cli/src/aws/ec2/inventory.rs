//! EC2's inventory: what the account holds, and what the region offers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use aws_sdk_ec2::types::{Filter, InstanceLifecycleType, LocationType, NatGatewayState, Tag};
use berth_shared::tags;
use ipnet::Ipv4Net;

use super::{Ec2, filter, tag};
use crate::aws::{error::failed, text};

const REGION: &str = "the cluster's region";
/// EC2 takes 200 in one request.
const FILTER_VALUES: usize = 100;

/// Something in the account.
#[derive(Debug, Clone, Default)]
pub struct Held {
    pub id: String,
    /// The id of the berth cluster that it is part of.
    pub cluster_id: Option<String>,
}

impl Held {
    pub fn is_of(&self, cluster_id: Option<&str>) -> bool {
        cluster_id.is_some() && self.cluster_id.as_deref() == cluster_id
    }
}

#[derive(Debug, Clone, Default)]
pub struct Vpc {
    pub held: Held,
    pub ranges: Vec<Ipv4Net>,
}

#[derive(Debug, Clone, Default)]
pub struct Subnet {
    pub held: Held,
    pub vpc: String,
    pub zone: String,
    /// `None` if it has IPv6 addresses only.
    pub range: Option<Ipv4Net>,
}

#[derive(Debug, Clone, Default)]
pub struct NatGateway {
    pub held: Held,
    pub subnet: String,
}

#[derive(Debug, Clone, Default)]
pub struct Instance {
    pub held: Held,
    pub instance_type: String,
    pub is_spot: bool,
    pub tag_keys: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct InstanceType {
    pub vcpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
}

/// A value for each instance type and zone.
pub type ByTypeAndZone<T> = BTreeMap<(String, String), T>;

impl Ec2 {
    pub async fn has_key_pair(&self, name: &str) -> Result<bool> {
        let reply = self.0.describe_key_pairs().filters(filter("key-name", name)).send().await;
        let reply = reply.map_err(failed("ec2:DescribeKeyPairs", name))?;
        Ok(reply.key_pairs().iter().any(|pair| pair.key_name() == Some(name)))
    }

    pub async fn vpcs(&self) -> Result<Vec<Vpc>> {
        let found = self.0.describe_vpcs().into_paginator().items().send().try_collect().await;
        Ok((found.map_err(failed("ec2:DescribeVpcs", REGION))?.iter())
            .map(|vpc| {
                let associated = vpc.cidr_block_association_set().iter().filter(|range| {
                    range
                        .cidr_block_state()
                        .and_then(|state| state.state())
                        .is_none_or(|state| state.as_str() == "associated")
                });
                let ranges = associated.filter_map(|range| range.cidr_block()).chain(vpc.cidr_block());
                let ranges: BTreeSet<_> = ranges.filter_map(|range| range.parse().ok()).collect();
                Vpc { held: held(vpc.vpc_id(), vpc.tags()), ranges: ranges.into_iter().collect() }
            })
            .collect())
    }

    pub async fn subnets(&self) -> Result<Vec<Subnet>> {
        let found = self.0.describe_subnets().into_paginator().page_size(1000).items().send().try_collect().await;
        Ok((found.map_err(failed("ec2:DescribeSubnets", REGION))?.iter())
            .map(|subnet| Subnet {
                held: held(subnet.subnet_id(), subnet.tags()),
                vpc: text(subnet.vpc_id()),
                zone: text(subnet.availability_zone()),
                range: subnet.cidr_block().and_then(|range| range.parse().ok()),
            })
            .collect())
    }

    pub async fn internet_gateways(&self) -> Result<Vec<Held>> {
        let found = self.0.describe_internet_gateways().into_paginator().items().send().try_collect().await;
        let found = found.map_err(failed("ec2:DescribeInternetGateways", REGION))?;
        Ok(found.iter().map(|gateway| held(gateway.internet_gateway_id(), gateway.tags())).collect())
    }

    pub async fn nat_gateways(&self) -> Result<Vec<NatGateway>> {
        let found = self.0.describe_nat_gateways().into_paginator().items().send().try_collect().await;
        Ok((found.map_err(failed("ec2:DescribeNatGateways", REGION))?.iter())
            .filter(|nat| !matches!(nat.state(), Some(NatGatewayState::Deleted | NatGatewayState::Failed)))
            .map(|nat| NatGateway { held: held(nat.nat_gateway_id(), nat.tags()), subnet: text(nat.subnet_id()) })
            .collect())
    }

    /// Without those that count against no quota: the operator's own ranges, and a load balancer's.
    pub async fn elastic_ips(&self) -> Result<Vec<Held>> {
        let reply = self.0.describe_addresses().send().await.map_err(failed("ec2:DescribeAddresses", REGION))?;
        Ok((reply.addresses().iter())
            .filter(|address| address.public_ipv4_pool().is_none_or(|pool| pool == "amazon"))
            .filter(|address| address.service_managed().is_none())
            .map(|address| held(address.allocation_id(), address.tags()))
            .collect())
    }

    pub async fn security_groups(&self) -> Result<Vec<Held>> {
        let pages = self.0.describe_security_groups().into_paginator().page_size(1000);
        let found = pages.items().send().try_collect().await.map_err(failed("ec2:DescribeSecurityGroups", REGION))?;
        Ok(found.iter().map(|group| held(group.group_id(), group.tags())).collect())
    }

    pub async fn running_instances(&self) -> Result<Vec<Instance>> {
        self.running(None).await
    }

    /// By a filter, since EC2 refuses a list of ids that has one which it has forgotten.
    pub async fn running_among(&self, ids: &[&str]) -> Result<Vec<String>> {
        let mut running = Vec::new();
        for ids in ids.chunks(FILTER_VALUES) {
            running.extend(self.running(Some(any_of("instance-id", ids))).await?.into_iter().map(|it| it.held.id));
        }
        Ok(running)
    }

    async fn running(&self, among: Option<Filter>) -> Result<Vec<Instance>> {
        let filters = among.into_iter().chain([any_of("instance-state-name", &["pending", "running"])]);
        let pages = self.0.describe_instances().set_filters(Some(filters.collect()));
        let found = pages.into_paginator().page_size(1000).items().send().try_collect().await;
        Ok((found.map_err(failed("ec2:DescribeInstances", REGION))?.iter())
            .flat_map(|reservation| reservation.instances())
            .map(|instance| Instance {
                held: held(instance.instance_id(), instance.tags()),
                instance_type: text(instance.instance_type().map(|name| name.as_str())),
                is_spot: instance.instance_lifecycle() == Some(&InstanceLifecycleType::Spot),
                tag_keys: instance.tags().iter().map(|tag| text(tag.key())).collect(),
            })
            .collect())
    }

    /// Those of `names` that the region has.
    pub async fn instance_types(&self, names: &[&str]) -> Result<BTreeMap<String, InstanceType>> {
        let mut types = BTreeMap::new();
        for names in names.chunks(FILTER_VALUES) {
            let pages = self.0.describe_instance_types().filters(any_of("instance-type", names)).into_paginator();
            let found = pages.items().send().try_collect().await;
            for info in found.map_err(failed("ec2:DescribeInstanceTypes", REGION))? {
                let gpus = info.gpu_info().into_iter().flat_map(|gpus| gpus.gpus()).filter_map(|gpu| gpu.count());
                let described = InstanceType {
                    vcpus: info.v_cpu_info().and_then(|cpu| cpu.default_v_cpus()).unwrap_or(0).unsigned_abs(),
                    memory_mib: info.memory_info().and_then(|memory| memory.size_in_mib()).unwrap_or(0).unsigned_abs(),
                    gpus: gpus.sum::<i32>().unsigned_abs(),
                };
                types.insert(text(info.instance_type().map(|name| name.as_str())), described);
            }
        }
        Ok(types)
    }

    pub async fn offerings(&self, names: &[&str]) -> Result<ByTypeAndZone<()>> {
        let mut offerings = BTreeMap::new();
        for names in names.chunks(FILTER_VALUES) {
            let request = self.0.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
            let pages = request.filters(any_of("instance-type", names)).into_paginator();
            let found = pages.items().send().try_collect().await;
            for offer in found.map_err(failed("ec2:DescribeInstanceTypeOfferings", REGION))? {
                offerings.insert((text(offer.instance_type().map(|name| name.as_str())), text(offer.location())), ());
            }
        }
        Ok(offerings)
    }

    /// In US dollars an hour. A history that starts now holds the present prices.
    pub async fn spot_prices(&self, names: &[&str]) -> Result<ByTypeAndZone<f64>> {
        let request = self.0.describe_spot_price_history().product_descriptions("Linux/UNIX");
        let request = request.set_instance_types(Some(names.iter().map(|name| (*name).into()).collect()));
        let pages = request.start_time(std::time::SystemTime::now().into()).into_paginator();
        let found = pages.items().send().try_collect().await;
        Ok((found.map_err(failed("ec2:DescribeSpotPriceHistory", REGION))?.iter())
            .filter_map(|price| {
                let place = (price.instance_type()?.as_str().to_owned(), text(price.availability_zone()));
                Some((place, price.spot_price()?.parse().ok()?))
            })
            .collect())
    }
}

fn any_of(name: &str, values: &[&str]) -> Filter {
    Filter::builder().name(name).set_values(Some(values.iter().map(ToString::to_string).collect())).build()
}

fn held(id: Option<&str>, all: &[Tag]) -> Held {
    Held { id: text(id), cluster_id: tag(all, tags::CLUSTER_ID) }
}
