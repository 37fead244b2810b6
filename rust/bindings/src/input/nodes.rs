use moorage_core::engine::{NodeSpec, NodeUpdate};
use moorage_core::{Engine, Name};
use pyo3::prelude::*;

use super::{as_dict, frozen_labels, text};
use crate::errors::{InputError, about, unknown_field};
use crate::gpu::read_devices;
use crate::resources::read_amounts;
use crate::views::Attachments;

/// The arguments of `add_node` or `update_node`. One that is `None` counts as not given.
#[derive(Default)]
pub struct NodeFields {
    pub update: NodeUpdate,
    pub attachments: Attachments,
    partition: Option<Name>,
}

impl NodeFields {
    pub fn read(engine: &mut Engine, id: &str, fields: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut read = Self::default();
        for (name, value) in as_dict(fields, "a node")?.iter().filter(|(_, value)| !value.is_none()) {
            read.set(engine, &name, &value).map_err(|error| about(fields.py(), &format!("node '{id}'"), error))?;
        }
        Ok(read)
    }

    pub fn read_new(engine: &mut Engine, fields: &Bound<'_, PyAny>) -> PyResult<(NodeSpec, Attachments)> {
        let id = as_dict(fields, "a node")?.get_item("id")?.ok_or_else(|| InputError::new_err("a node needs an id"))?;
        let name: Name = text(&id, "a node's id")?.into();
        let Self { update, attachments, partition } = Self::read(engine, &name, fields)?;
        if update.capacity.is_none() {
            return Err(InputError::new_err(format!("node '{name}' needs a capacity")));
        }
        Ok((
            NodeSpec { name, partition: partition.unwrap_or_else(|| "default".into()), allocatable: update },
            attachments,
        ))
    }

    fn set(&mut self, engine: &mut Engine, name: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        match text(name, "a field's name")? {
            "id" => (),
            "capacity" => self.update.capacity = Some(read_amounts(engine, value)?),
            "devices" => self.update.devices = Some(read_devices(value)?),
            "attributes" => self.attachments.labels = Some(frozen_labels(value, "attributes")?.unbind()),
            "data" => self.attachments.data = Some(value.clone().unbind()),
            "partition" => self.partition = Some(text(value, "partition")?.into()),
            other => {
                let known = ["id", "capacity", "devices", "attributes", "data", "partition"];
                return Err(unknown_field(value.py(), other, &known));
            }
        }
        Ok(())
    }
}
