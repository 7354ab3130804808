//! What a stored HDF5 type means, and the type to read it as.
//!
//! HDF5 describes a number by where its bits lie, so its size alone says little: bfloat16 and
//! float16 both have two bytes. Only the standard layouts are copied; the library converts the rest.

use std::ffi::CString;

use hdf5_metno::Datatype;
use hdf5_metno_sys::h5t;
use hdf5_metno_sys::h5t::{H5T_class_t as Class, H5T_norm_t, H5T_order_t, H5T_sign_t};
use wcflow_core::prelude::*;

use super::raw::{self, ask, call, handle};

/// How stored numbers become this machine's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Native,
    /// The bytes of each are in the other order.
    Swapped,
    /// Any other layout, which the library converts.
    Converted,
}

/// What the elements of a dataset or attribute are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Numbers {
        dtype: DType,
        encoding: Encoding,
    },
    Text,
    /// With what they are, for messages.
    Other(&'static str),
}

pub(super) const REFERENCES: Kind = Kind::Other("references");

/// Where the parts of a float lie, in bits.
#[derive(Default, PartialEq)]
struct FloatLayout {
    sign_at: usize,
    exponent_at: usize,
    exponent_bits: usize,
    mantissa_at: usize,
    mantissa_bits: usize,
    bias: usize,
}

impl FloatLayout {
    fn of(stored: &Datatype) -> Result<Self> {
        let mut own = Self { bias: ask!(h5t::H5Tget_ebias(stored.id())), ..Self::default() };
        call!(h5t::H5Tget_fields(
            stored.id(),
            &mut own.sign_at,
            &mut own.exponent_at,
            &mut own.exponent_bits,
            &mut own.mantissa_at,
            &mut own.mantissa_bits
        ))?;
        Ok(own)
    }

    /// That of IEEE 754.
    fn standard(dtype: DType) -> Self {
        let exponent_bits = match dtype {
            DType::F16 => 5,
            DType::F32 => 8,
            _ => 11,
        };
        let sign_at = 8 * dtype.size() - 1;
        let mantissa_bits = sign_at - exponent_bits;
        let bias = (1 << (exponent_bits - 1)) - 1;
        let exponent_at = mantissa_bits;
        Self { sign_at, exponent_at, exponent_bits, mantissa_at: 0, mantissa_bits, bias }
    }

    /// Whether `dtype` holds each of its values exactly.
    fn fits(&self, dtype: DType) -> bool {
        let wide = Self::standard(dtype);
        let highest = |own: &Self| (1i64 << own.exponent_bits) - own.bias as i64;
        let lowest = |own: &Self| -((own.bias + own.mantissa_bits) as i64);
        self.mantissa_bits <= wide.mantissa_bits
            && self.exponent_bits <= wide.exponent_bits
            && highest(self) <= highest(&wide)
            && lowest(self) >= lowest(&wide)
    }
}

/// The encoding of a number whose bits are in the standard places, if they fill `dtype`.
fn encoding(stored: &Datatype, dtype: DType) -> Encoding {
    let size = dtype.size();
    let is_full = stored.size() == size && ask!(h5t::H5Tget_precision(stored.id())) == 8 * size;
    let is_big = match ask!(h5t::H5Tget_order(stored.id())) {
        H5T_order_t::H5T_ORDER_LE if is_full => false,
        H5T_order_t::H5T_ORDER_BE if is_full => true,
        _ => return Encoding::Converted,
    };
    let is_swapped = size > 1 && is_big != cfg!(target_endian = "big");
    if is_swapped { Encoding::Swapped } else { Encoding::Native }
}

fn float(stored: &Datatype) -> Result<Kind> {
    let layout = FloatLayout::of(stored)?;
    let is_implied = matches!(ask!(h5t::H5Tget_norm(stored.id())), H5T_norm_t::H5T_NORM_IMPLIED);
    if let Some(dtype) = DType::of('f', stored.size())
        && is_implied
        && layout == FloatLayout::standard(dtype)
    {
        return Ok(Kind::Numbers { dtype, encoding: encoding(stored, dtype) });
    }
    Ok(match [DType::F32, DType::F64].into_iter().find(|&dtype| layout.fits(dtype)) {
        Some(dtype) => Kind::Numbers { dtype, encoding: Encoding::Converted },
        None => Kind::Other("floats that float64 cannot hold exactly"),
    })
}

fn integer(stored: &Datatype, letter: char) -> Kind {
    let bits = ask!(h5t::H5Tget_precision(stored.id()));
    match DType::of(letter, stored.size().next_power_of_two().min(8)).filter(|_| bits <= 64) {
        Some(dtype) => Kind::Numbers { dtype, encoding: encoding(stored, dtype) },
        None => Kind::Other("integers of more than 64 bits"),
    }
}

/// The places of the only two members, given the names that each may have.
fn pair(stored: &Datatype, names: [&[&str]; 2]) -> Option<[u32; 2]> {
    (ask!(h5t::H5Tget_nmembers(stored.id())) == 2).then_some(())?;
    let place = |names: &[&str]| {
        (0..2).find(|&index| names.contains(&&*raw::member_name(stored, index).to_lowercase()))
    };
    Some([place(names[0])?, place(names[1])?])
}

/// The places of the real and the imaginary part in a record.
fn complex_parts(stored: &Datatype) -> Option<[u32; 2]> {
    pair(stored, [&["r", "re", "real"], &["i", "im", "imag", "imaginary"]])
}

/// An enumeration is its integers, except for h5py's booleans.
fn enumeration(stored: &Datatype) -> Result<Kind> {
    let integers = kind(&handle!(h5t::H5Tget_super(stored.id()))?)?;
    let truths = pair(stored, [&["false"], &["true"]]);
    let Some([no, yes]) = truths else { return Ok(integers) };
    let value = |index| {
        let mut bytes = vec![0u8; stored.size()];
        call!(h5t::H5Tget_member_value(stored.id(), index, bytes.as_mut_ptr().cast()))?;
        anyhow::Ok(bytes)
    };
    Ok(if value(no)?.iter().any(|&byte| byte != 0) {
        Kind::Other("booleans whose FALSE is not 0")
    } else if value(yes)? == [1] {
        Kind::Numbers { dtype: DType::Bool, encoding: Encoding::Native }
    } else {
        integers
    })
}

/// `is_packed` if the real part is the first half of each element and the imaginary the second.
fn complex(parts: [Kind; 2], is_packed: bool) -> Kind {
    let holder = |part| match part {
        Kind::Numbers { dtype, .. } => match dtype {
            DType::F16 | DType::F32 => Some(DType::C32),
            DType::I8 | DType::U8 | DType::I16 | DType::U16 => Some(DType::C32),
            DType::F64 | DType::I32 | DType::U32 => Some(DType::C64),
            _ => None,
        },
        _ => None,
    };
    let dtype = match parts.map(holder) {
        [Some(DType::C32), Some(DType::C32)] => DType::C32,
        [Some(_), Some(_)] => DType::C64,
        _ => return Kind::Other("complex numbers that complex128 cannot hold exactly"),
    };
    let encoding = match parts[0] {
        Kind::Numbers { dtype: DType::F32 | DType::F64, encoding }
            if is_packed && parts[0] == parts[1] =>
        {
            encoding
        }
        _ => Encoding::Converted,
    };
    Kind::Numbers { dtype, encoding }
}

fn record(stored: &Datatype) -> Result<Kind> {
    let Some([real, imaginary]) = complex_parts(stored) else { return Ok(Kind::Other("records")) };
    let member = |index| handle!(h5t::H5Tget_member_type(stored.id(), index));
    let parts: [Datatype; 2] = [member(real)?, member(imaginary)?];
    let is_packed = stored.size() == 2 * parts[0].size()
        && ask!(h5t::H5Tget_member_offset(stored.id(), real)) == 0
        && ask!(h5t::H5Tget_member_offset(stored.id(), imaginary)) == parts[0].size();
    Ok(complex([kind(&parts[0])?, kind(&parts[1])?], is_packed))
}

pub(super) fn kind(stored: &Datatype) -> Result<Kind> {
    Ok(match ask!(h5t::H5Tget_class(stored.id())) {
        Class::H5T_STRING => Kind::Text,
        Class::H5T_FLOAT => float(stored)?,
        Class::H5T_INTEGER => match ask!(h5t::H5Tget_sign(stored.id())) {
            H5T_sign_t::H5T_SGN_NONE => integer(stored, 'u'),
            _ => integer(stored, 'i'),
        },
        // PyTables stores booleans so. The library converts no bit field to an integer.
        Class::H5T_BITFIELD => match integer(stored, 'u') {
            Kind::Numbers { encoding: Encoding::Converted, .. } => Kind::Other("padded bit fields"),
            whole => whole,
        },
        Class::H5T_ENUM => enumeration(stored)?,
        Class::H5T_COMPOUND => record(stored)?,
        Class::H5T_COMPLEX => complex([kind(&handle!(h5t::H5Tget_super(stored.id()))?)?; 2], true),
        Class::H5T_ARRAY => Kind::Other("an array in each element"),
        Class::H5T_VLEN => Kind::Other("lists of varying length"),
        Class::H5T_REFERENCE => REFERENCES,
        _ => Kind::Other("opaque values"),
    })
}

/// The type to ask the library for: the stored one, unless that needs converting.
pub(super) fn in_memory(stored: Datatype) -> Result<Datatype> {
    let Kind::Numbers { dtype, encoding: Encoding::Converted } = kind(&stored)? else {
        return Ok(stored);
    };
    if !dtype.is_complex() {
        return raw::datatype(dtype);
    }
    let is_single = dtype == DType::C32;
    if matches!(ask!(h5t::H5Tget_class(stored.id())), Class::H5T_COMPLEX) {
        let native = match (is_single, cfg!(target_endian = "big")) {
            (true, false) => h5t::H5T_COMPLEX_IEEE_F32LE,
            (true, true) => h5t::H5T_COMPLEX_IEEE_F32BE,
            (false, false) => h5t::H5T_COMPLEX_IEEE_F64LE,
            (false, true) => h5t::H5T_COMPLEX_IEEE_F64BE,
        };
        return Ok(handle!(h5t::H5Tcopy(*native))?);
    }
    // The library matches the members of two records by name.
    let part = raw::datatype(if is_single { DType::F32 } else { DType::F64 })?;
    let made: Datatype = handle!(h5t::H5Tcreate(Class::H5T_COMPOUND, dtype.size()))?;
    let places = complex_parts(&stored).context("it is not complex")?;
    for (place, offset) in places.into_iter().zip([0, part.size()]) {
        let name = CString::new(raw::member_name(&stored, place))?;
        call!(h5t::H5Tinsert(made.id(), name.as_ptr(), offset, part.id()))?;
    }
    Ok(made)
}
