//! Keys that name components.

use std::any::type_name;
use std::borrow::Cow;
use std::fmt::Display;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};

use crate::keys;

/// A key that names a [`Component`](crate::Component) which loads to a `T`, as `"Type:name"`.
///
/// The runtime checks it with the graph, and loads the component before the node is first called.
#[derive(Deserialize, Serialize)]
#[serde(transparent, bound = "")]
pub struct Ref<T> {
    pub(crate) target: String,
    #[serde(skip)]
    loaded: PhantomData<fn() -> T>,
}

impl<T> Ref<T> {
    /// The default of a key. Only such a reference, or one in a graph's keys, is loaded.
    pub fn to(target: impl Into<String>) -> Self {
        Self { target: target.into(), loaded: PhantomData }
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        Self::to(&self.target)
    }
}

impl<T> Display for Ref<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.target)
    }
}

impl<T> JsonSchema for Ref<T> {
    fn schema_name() -> Cow<'static, str> {
        type_name::<Self>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"type": "string", keys::REFERENCE: type_name::<T>()})
    }
}

/// A [`Ref`] that names nothing if it is empty, or if it is a default that the graph does not list.
#[derive(Deserialize, Serialize)]
#[serde(transparent, bound = "")]
pub struct OptionalRef<T>(pub(crate) Ref<T>);

impl<T> OptionalRef<T> {
    /// The default of a key.
    pub fn to(target: impl Into<String>) -> Self {
        Self(Ref::to(target))
    }

    /// The reference, which may name nothing.
    pub fn inner(&self) -> &Ref<T> {
        &self.0
    }
}

impl<T> Display for OptionalRef<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl<T> Clone for OptionalRef<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for OptionalRef<T> {
    fn default() -> Self {
        Self::to("")
    }
}

impl<T> JsonSchema for OptionalRef<T> {
    fn schema_name() -> Cow<'static, str> {
        type_name::<Self>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Ref::<T>::json_schema(generator);
        schema.insert(keys::OPTIONAL.into(), true.into());
        schema
    }
}

/// What only one type of component loads to, so that a [`NameRef`] can leave that type out.
pub trait OneType {
    /// The component's type.
    const TYPE: &'static str;
}

/// A [`Ref`] that is written as the name alone.
pub struct NameRef<T>(Ref<T>);

impl<T: OneType> NameRef<T> {
    /// The default of a key.
    pub fn to(name: &str) -> Self {
        Self(Ref::to(format!("{}:{name}", T::TYPE)))
    }
}

impl<T> std::ops::Deref for NameRef<T> {
    type Target = Ref<T>;

    fn deref(&self) -> &Ref<T> {
        &self.0
    }
}

impl<'de, T: OneType> Deserialize<'de> for NameRef<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|name| Self::to(&name))
    }
}

impl<T: OneType> Serialize for NameRef<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.target[T::TYPE.len() + 1..].serialize(serializer)
    }
}

impl<T: OneType> JsonSchema for NameRef<T> {
    fn schema_name() -> Cow<'static, str> {
        type_name::<Self>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Ref::<T>::json_schema(generator);
        schema.insert(keys::IMPLIED_TYPE.into(), T::TYPE.into());
        schema
    }
}
