//! What a kernel is given: one plain struct, whose twin is in the kernel's source.

use std::ffi::c_void;
use std::fmt::Write;
use std::marker::PhantomData;

use tch::Kind;
use wcflow_core::prelude::*;

/// The alignment of the widest load.
pub(super) const ALIGN: usize = 16;

/// A tensor that a kernel may address: row-major, aligned and of a known type.
pub(crate) struct Packed(pub(super) tch::Tensor);

impl Packed {
    /// The same memory if it will do. A view or another library's array may start anywhere.
    pub fn new(tensor: &tch::Tensor, kind: Kind) -> Result<Self> {
        let is_plain = tensor.f_kind()? == kind && !tensor.f_is_conj()? && !tensor.f_is_neg()?;
        if is_plain && tensor.is_contiguous() && tensor.data_ptr().addr().is_multiple_of(ALIGN) {
            return Ok(Self(tensor.shallow_clone()));
        }
        let mut copy = tch::Tensor::f_empty(tensor.size(), (kind, tensor.device()))?;
        copy.f_copy_(tensor)?;
        Ok(Self(copy))
    }

    /// A node's input, converted to `dtype` as the host would.
    pub fn of(input: &Tensor, dtype: DType) -> Result<Self> {
        Self::new(&crate::convert::unwrap_as(input, dtype)?, crate::kind(dtype))
    }

    /// Like [`Packed::new`], for an optional array.
    pub fn optional(tensor: Option<&tch::Tensor>, kind: Kind) -> Result<Option<Self>> {
        tensor.map(|tensor| Self::new(tensor, kind)).transpose()
    }

    pub fn input(&self) -> In<'_> {
        let bytes = self.0.numel() * self.0.kind().elt_size_in_bytes();
        In { data: self.0.data_ptr(), bytes, tensor: PhantomData }
    }

    /// Nothing else may share the tensor.
    pub fn output(&self) -> Out<'_> {
        Out(self.input())
    }

    pub fn into_tensor(self) -> tch::Tensor {
        self.0
    }
}

/// An array that a kernel reads: `In<T>` of `gpu.h`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct In<'a> {
    pub(super) data: *mut c_void,
    pub(super) bytes: usize,
    tensor: PhantomData<&'a Packed>,
}

impl<'a> In<'a> {
    pub const ABSENT: Self = Self { data: std::ptr::null_mut(), bytes: 0, tensor: PhantomData };

    pub fn optional(array: &'a Option<Packed>) -> Self {
        array.as_ref().map_or(Self::ABSENT, Packed::input)
    }
}

/// An array that a kernel writes, and may read: `Out<T>` of `gpu.h`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Out<'a>(pub(super) In<'a>);

impl Out<'_> {
    pub const ABSENT: Self = Self(In::ABSENT);
}

/// A type that the arguments may have a field of.
pub(crate) trait Field {
    /// Adds the arrays in it that the kernel writes.
    fn list_outputs<'s>(&'s self, _outputs: &mut Vec<Out<'s>>) {}
}

impl Field for i32 {}
impl Field for i64 {}
impl Field for f32 {}
impl Field for f64 {}
impl Field for In<'_> {}

impl Field for Out<'_> {
    fn list_outputs<'s>(&'s self, outputs: &mut Vec<Out<'s>>) {
        outputs.push(*self);
    }
}

/// Where one field lies.
pub(crate) struct Member {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
}

/// How Rust lays a struct out.
pub(crate) struct Layout {
    pub name: &'static str,
    pub size: usize,
    pub members: &'static [Member],
}

impl Layout {
    /// C++ that compiles only if the struct of the same name agrees, field by field.
    pub(super) fn assertions(&self) -> String {
        let Self { name, size, members } = self;
        let mut text =
            format!("static_assert(sizeof({name}) == {size}, \"the size of {name}\");\n");
        for Member { name: field, offset, size } in *members {
            _ = writeln!(
                text,
                "static_assert(OFFSET_OF({name}, {field}) == {offset} && \
                 sizeof({name}::{field}) == {size}, \"the place of {name}::{field}\");"
            );
        }
        text
    }
}

/// A struct made by [`arguments!`].
pub(crate) trait Arguments: Field {
    const LAYOUT: Layout;
}

/// Declares the twin of a kernel's struct. The fields are described in the kernel's source.
macro_rules! arguments {
    ($(struct $name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        struct $name $(<$life>)? {
            $($field: $type,)*
        }

        impl $(<$life>)? $crate::fused::Field for $name $(<$life>)? {
            fn list_outputs<'s>(&'s self, outputs: &mut Vec<$crate::fused::Out<'s>>) {
                $($crate::fused::Field::list_outputs(&self.$field, outputs);)*
            }
        }

        impl $(<$life>)? $crate::fused::Arguments for $name $(<$life>)? {
            const LAYOUT: $crate::fused::Layout = $crate::fused::Layout {
                name: stringify!($name),
                size: size_of::<Self>(),
                members: &[$($crate::fused::Member {
                    name: stringify!($field),
                    offset: std::mem::offset_of!(Self, $field),
                    size: size_of::<$type>(),
                },)*],
            };
        }
    )*};
}
pub(crate) use arguments;
