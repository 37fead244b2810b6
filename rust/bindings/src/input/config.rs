//! `moorage.config.model`, which Python has already validated.

use moorage_core::Engine;
use moorage_core::config::{
    AppOrder, Config, Limit, NodeOrder, NodeOrderKind, PartitionConfig, Preemption, QueueConfig, QueuePreemption,
    QueueSettings, Reservations, Shares, Switches, Tier, VictimTiers,
};
use moorage_core::devices::WHOLE;
use moorage_core::resources::{Amounts, ResourceId};
use pyo3::prelude::*;

use super::{items, mismatch, names, span, text};
use crate::errors::to_python;
use crate::resources::read_amounts;

/// The names by which queue files count GPUs.
pub const GPU_NAMES: [&str; 2] = ["nvidia.com/gpu", "gpu"];

const RESERVATIONS: [(&str, Reservations); 3] =
    [("none", Reservations::None), ("node", Reservations::Node), ("hold", Reservations::Hold)];
const PREEMPTIONS: [(&str, Preemption); 4] = [
    ("none", Preemption::None),
    ("yunikorn", Preemption::Yunikorn),
    ("priority", Preemption::Priority),
    ("reclaim", Preemption::Reclaim),
];
const SHARES: [(&str, Shares); 4] = [
    ("guarantee", Shares::Guarantee),
    ("weighted", Shares::Weighted),
    ("proportion", Shares::Proportion),
    ("capacity", Shares::Capacity),
];

pub fn read_config(engine: &mut Engine, config: &Bound<'_, PyAny>) -> PyResult<Config> {
    let optional_span =
        |field| Some(config.getattr(field)?).filter(|it| !it.is_none()).map(|it| span(&it, field)).transpose();
    let switches = Switches {
        reservations: choice(config, "reservations", &RESERVATIONS)?,
        preemption: choice(config, "preemption", &PREEMPTIONS)?,
        priority_across: config.getattr("priority_across")?.extract()?,
        strict_budgets: config.getattr("strict_budgets")?.extract()?,
        release_timeout: optional_span("release_timeout")?,
        idle_timeout: optional_span("idle_timeout")?,
        hold_after: span(&config.getattr("hold_after")?, "hold_after")?,
        extra_holds_after: span(&config.getattr("extra_holds_after")?, "extra_holds_after")?,
        hold_share: config.getattr("hold_share")?.extract()?,
        shares: choice(config, "shares", &SHARES)?,
        keep_guarantees: config.getattr("keep_guarantees")?.extract()?,
        victim_tiers: Some(config.getattr("victim_tiers")?).filter(|it| !it.is_none()).map(read_tiers).transpose()?,
        half_life: optional_span("half_life")?,
        reject_empty_asks: choice(config, "empty_asks", &[("place", false), ("reject", true)])?,
        punctual: config.getattr("punctual")?.extract()?,
        cluster_quota: config.getattr("cluster_quota")?.extract()?,
    };
    Ok(Config { partitions: each(config, "partitions", |partition| read_partition(engine, partition))?, switches })
}

fn read_tiers(tiers: Bound<'_, PyAny>) -> PyResult<VictimTiers> {
    let read = |tier: &Bound<'_, PyAny>| {
        Ok(Tier {
            lower_priority: tier.contains("lower_priority")?,
            spare_member: tier.contains("spare_member")?,
            above_share: tier.contains("above_share")?,
            larger_share: tier.contains("larger_share")?,
        })
    };
    let by_gang = tiers.getattr("by_gang")?.extract()?;
    Ok(VictimTiers { within: each(&tiers, "within", read)?, between: each(&tiers, "between", read)?, by_gang })
}

fn read_partition(engine: &mut Engine, partition: &Bound<'_, PyAny>) -> PyResult<PartitionConfig> {
    use NodeOrderKind::{Binpacking, Fair, Registration};
    let kind =
        choice(partition, "node_order", &[("fair", Fair), ("binpacking", Binpacking), ("registration", Registration)])?;
    let weights = each(partition, "resource_weights", |pair| {
        let (name, weight): (String, f64) = pair.extract()?;
        Ok((engine.pinned_resource(&name).map_err(to_python)?, weight))
    })?;
    Ok(PartitionConfig {
        name: text(&partition.getattr("name")?, "a partition's name")?.into(),
        root: read_queue(engine, &partition.getattr("root")?)?,
        node_order: NodeOrder { kind, weights },
        preempt: partition.getattr("preempt")?.extract()?,
    })
}

fn read_queue(engine: &mut Engine, queue: &Bound<'_, PyAny>) -> PyResult<QueueConfig> {
    Ok(QueueConfig {
        path: queue.getattr("path")?.extract::<String>()?.into(),
        leaf: queue.getattr("leaf")?.extract()?,
        settings: read_queue_settings(engine, &queue.getattr("settings")?)?,
        limits: each(queue, "limits", |limit| read_limit(engine, limit))?,
        children: each(queue, "children", |child| read_queue(engine, child))?,
    })
}

pub fn read_queue_settings(engine: &mut Engine, settings: &Bound<'_, PyAny>) -> PyResult<QueueSettings> {
    use QueuePreemption::{Allowed, Disabled, Fence};
    let orders =
        [("fifo", AppOrder::Fifo), ("fair", AppOrder::Fair), ("drf", AppOrder::Drf), ("priority", AppOrder::ByAsk)];
    Ok(QueueSettings {
        guaranteed: read_quota(engine, settings, "guaranteed")?,
        max: read_quota(engine, settings, "max")?,
        max_applications: max_applications(settings)?,
        app_order: choice(settings, "sort", &orders)?,
        priority_first: settings.getattr("sort_by_priority")?.extract()?,
        priority_offset: settings.getattr("priority_offset")?.extract()?,
        priority_fence: settings.getattr("priority_fence")?.extract()?,
        preemption: choice(settings, "preemption", &[("default", Allowed), ("fence", Fence), ("disabled", Disabled)])?,
        preempt_within: settings.getattr("preempt_within")?.extract()?,
        reclaimable: settings.getattr("reclaimable")?.extract()?,
        allows_opt_out: settings.getattr("allows_opt_out")?.extract()?,
        min_runtime: span(&settings.getattr("min_runtime")?, "preemption.minruntime")?,
        weight: settings.getattr("weight")?.extract()?,
        deserved: read_quota(engine, settings, "deserved")?,
        preemption_delay: span(&settings.getattr("preemption_delay")?, "preemption.delay")?,
    })
}

fn read_limit(engine: &mut Engine, limit: &Bound<'_, PyAny>) -> PyResult<Limit> {
    Ok(Limit {
        users: names(&limit.getattr("users")?, "users")?,
        groups: names(&limit.getattr("groups")?, "groups")?,
        max: read_quota(engine, limit, "max_resources")?,
        max_applications: max_applications(limit)?,
    })
}

/// A quota of GPUs bounds shares of devices as well as the plain count of that name.
fn read_quota(engine: &mut Engine, owner: &Bound<'_, PyAny>, field: &str) -> PyResult<Amounts> {
    let mut quota = read_amounts(engine, &owner.getattr(field)?)?;
    let gpus = GPU_NAMES.iter().find_map(|name| quota.get(engine.state().names.get(name)?));
    if let (Some(gpus), None) = (gpus, quota.get(ResourceId::DEVICE)) {
        quota.set(ResourceId::DEVICE, gpus.saturating_mul(WHOLE));
    }
    Ok(quota)
}

fn max_applications(owner: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
    Ok(Some(owner.getattr("max_applications")?.extract()?).filter(|&count| count > 0))
}

fn each<T>(
    owner: &Bound<'_, PyAny>,
    field: &str,
    read: impl FnMut(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    items(&owner.getattr(field)?, field)?.iter().map(read).collect()
}

fn choice<T: Copy>(owner: &Bound<'_, PyAny>, field: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let value = owner.getattr(field)?;
    let chosen = choices.iter().find(|(name, _)| value.eq(name).unwrap_or(false)).map(|&(_, choice)| choice);
    chosen
        .ok_or_else(|| mismatch(&value, field, &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ")))
}
