//! Element types.

use std::fmt;

use bytemuck::{Pod, Zeroable};
pub use half::f16;

/// A complex number of two `f32`.
#[allow(non_camel_case_types)]
pub type c32 = num_complex::Complex<f32>;
/// A complex number of two `f64`.
#[allow(non_camel_case_types)]
pub type c64 = num_complex::Complex<f64>;

/// A boolean byte. Unlike `bool` every bit pattern is valid, so files can be read straight into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(pub u8);

impl Bool {
    /// Whether the byte is not zero.
    #[inline(always)]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    #[inline(always)]
    fn from(value: bool) -> Self {
        Self(value as u8)
    }
}

/// A type that arrays can hold.
pub trait Element: Pod + Default + PartialEq + fmt::Debug + Send + Sync {
    /// Its run-time name.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($variant:ident $type:ty, $name:literal, $kind:literal;)*) => {
        /// The element type of an array.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("NumPy's `", $name, "`.")] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// NumPy's name for it.
            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// NumPy's letter for its kind: `b`, `i`, `u`, `f` or `c`.
            pub fn kind(self) -> char {
                match self { $(DType::$variant => $kind,)* }
            }

            /// Bytes per element.
            pub fn size(self) -> usize {
                match self { $(DType::$variant => size_of::<$type>(),)* }
            }
        }

        $(impl Element for $type { const DTYPE: DType = DType::$variant; })*
    };
}

dtypes! {
    Bool Bool, "bool", 'b';
    I8 i8, "int8", 'i';
    U8 u8, "uint8", 'u';
    I16 i16, "int16", 'i';
    U16 u16, "uint16", 'u';
    I32 i32, "int32", 'i';
    U32 u32, "uint32", 'u';
    I64 i64, "int64", 'i';
    U64 u64, "uint64", 'u';
    F16 f16, "float16", 'f';
    F32 f32, "float32", 'f';
    F64 f64, "float64", 'f';
    C32 c32, "complex64", 'c';
    C64 c64, "complex128", 'c';
}

impl DType {
    /// Whether it is a real floating-point type.
    pub fn is_float(self) -> bool {
        self.kind() == 'f'
    }

    /// What the address of an element is a multiple of.
    pub fn alignment(self) -> usize {
        self.size().min(8)
    }

    /// Whether it is a complex type.
    pub fn is_complex(self) -> bool {
        self.kind() == 'c'
    }

    /// The type of this kind letter and size in bytes.
    pub fn of(kind: char, size: usize) -> Option<DType> {
        Self::ALL.iter().copied().find(|d| d.kind() == kind && d.size() == size)
    }

    /// Itself if it is floating-point, else float32.
    pub fn or_float(self) -> DType {
        if self.is_float() || self.is_complex() { self } else { DType::F32 }
    }

    /// The type that mixing the two gives: the widest float, else an integer that holds both.
    pub fn promote(self, other: DType) -> DType {
        let rank = |d: DType| ("bi fc".find(d.kind()).unwrap_or(1), d.size());
        let (low, high) = if rank(self) <= rank(other) { (self, other) } else { (other, self) };
        match (low.kind(), high.kind()) {
            ('i', 'u') | ('u', 'i') if high.kind() == 'u' || low.size() == high.size() => {
                DType::of('i', 2 * high.size()).unwrap_or(DType::I64)
            }
            ('f', 'c') if low == DType::F64 => DType::C64,
            _ => high,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An element that is not complex.
pub trait Real: Element + PartialOrd {
    /// Converts; floats become integers by truncation toward zero, saturating.
    fn cast<U: Real>(self) -> U;
    #[doc(hidden)]
    fn from_f32(x: f32) -> Self;
    #[doc(hidden)]
    fn from_f64(x: f64) -> Self;
    #[doc(hidden)]
    fn from_i64(x: i64) -> Self;
    #[doc(hidden)]
    fn from_u64(x: u64) -> Self;
}

macro_rules! real {
    ($($type:ty),*: |$this:ident| $from:ident($wide:expr), |$x:ident| $narrow:expr) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Real for $type {
            #[inline(always)]
            fn cast<U: Real>(self) -> U { let $this = self; U::$from($wide) }
            #[inline(always)]
            fn from_f32($x: f32) -> Self { $narrow }
            #[inline(always)]
            fn from_f64($x: f64) -> Self { $narrow }
            #[inline(always)]
            fn from_i64($x: i64) -> Self { $narrow }
            #[inline(always)]
            fn from_u64($x: u64) -> Self { $narrow }
        }
    )*};
}

#[inline(always)]
fn is_nonzero<T: Default + PartialEq>(x: T) -> bool {
    x != T::default()
}

real!(i8, u8, i16, u16, i32, u32, i64: |v| from_i64(v as i64), |x| x as Self);
real!(u64: |v| from_u64(v), |x| x as Self);
real!(f32: |v| from_f32(v), |x| x as Self);
real!(f64: |v| from_f64(v), |x| x as Self);
real!(f16: |v| from_f32(v.to_f32()), |x| f16::from_f64(x as f64));
real!(Bool: |v| from_i64(v.get() as i64), |x| Bool::from(is_nonzero(x)));

/// Evaluates an expression with `T` bound to the Rust type of a real [`DType`].
///
/// Returns an error from the enclosing function for a complex type.
#[macro_export]
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_types!($dtype, $T => $body, "a real type";
            Bool $crate::Bool, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64,
            F16 $crate::f16, F32 f32, F64 f64)
    };
}

/// Like [`with_real!`], for float32 and float64 only.
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_types!($dtype, $T => $body, "float32 or float64"; F32 f32, F64 f64)
    };
}

/// Like [`with_real!`], for the listed types; the text says what was expected.
#[macro_export]
macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr, $expected:literal; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => { type $T = $type; $body })*
            #[allow(unreachable_patterns)]
            other => $crate::prelude::bail!("the array is {other}; expected {}", $expected),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::DType::*;
    use super::Real;

    #[test]
    fn promotion_prefers_floats_then_width() {
        for (a, b, want) in [
            (F32, I64, F32),
            (Bool, F16, F16),
            (Bool, I8, I8),
            (F32, F64, F64),
            (U8, I8, I16),
            (U8, I32, I32),
            (U32, I16, I64),
            (U64, I8, I64),
            (F64, C32, C64),
        ] {
            assert_eq!((a.promote(b), b.promote(a)), (want, want), "{a} with {b}");
        }
    }

    #[test]
    fn casts_truncate_and_any_nonzero_is_true() {
        assert_eq!((-2.9f32).cast::<i16>(), -2);
        assert_eq!(0.25f64.cast::<super::Bool>(), super::Bool(1));
        assert_eq!((-0.0f32).cast::<super::Bool>(), super::Bool(0));
        assert_eq!(super::Bool(7).cast::<f32>(), 1.0);
        assert_eq!(i64::MAX.cast::<i64>(), i64::MAX);
    }
}
