//! Conversions between element types, with the host's results.
//!
//! libtorch leaves a float outside an integer's range undefined, where the host saturates. It also
//! knows nothing of the unsigned types that it gets as signed ones: uint16 and uint32 by value
//! in a type twice as wide, and uint64 by its bits in int64.

use tch::Kind;
use wcflow_array::working_float;
use wcflow_core::prelude::*;

use crate::kind;

/// Converts a tensor that holds `from` to one that holds `to`, as [`Array::cast`] does.
pub(crate) fn cast(x: &tch::Tensor, from: DType, to: DType) -> Result<tch::Tensor> {
    if from == to {
        return Ok(x.shallow_clone());
    }
    if !to.is_complex() {
        require_real(from)?;
    }
    Ok(match (from, to.kind()) {
        (_, 'i' | 'u') if from.is_float() => saturate(x, from, to)?,
        (_, 'u') => wrap_unsigned(x, to)?,
        (DType::U64, 'f' | 'c') => uint64_to_float(x, to)?,
        _ => x.f_to_kind(kind(to))?,
    })
}

/// Refuses a complex type, in the host's words.
pub(crate) fn require_real(dtype: DType) -> Result<()> {
    ensure!(!dtype.is_complex(), "the array is {dtype}; expected a real type");
    Ok(())
}

/// Maps the elements to ones that libtorch orders as `dtype` does. A second call maps them back.
pub(crate) fn ordered(x: tch::Tensor, dtype: DType) -> Result<tch::Tensor> {
    Ok(if dtype == DType::U64 { x.f_bitwise_xor(i64::MIN)? } else { x })
}

/// The greatest value of an integer type.
fn greatest(dtype: DType) -> u64 {
    let bits = 8 * dtype.size() - usize::from(dtype.kind() == 'i');
    u64::MAX >> (64 - bits)
}

/// Keeps the low bits of integers.
fn wrap_unsigned(x: &tch::Tensor, to: DType) -> Result<tch::Tensor> {
    let held = x.f_to_kind(kind(to))?;
    Ok(match to {
        DType::U16 | DType::U32 => held.f_bitwise_and(greatest(to) as i64)?,
        _ => held,
    })
}

/// Truncates floats toward zero. NaN gives 0, and a value out of range the nearest end.
fn saturate(x: &tch::Tensor, from: DType, to: DType) -> Result<tch::Tensor> {
    // Both are 0 or powers of two, so exact as floats, which the greatest value may not be.
    let end = (u128::from(greatest(to)) + 1) as f64;
    let least = if to.kind() == 'i' { -end } else { 0.0 };

    let x = x.f_to_kind(kind(working_float(from)))?.f_nan_to_num(0.0, None, None)?;
    let is_over = x.f_ge(end)?;
    let mut inside = x.f_clamp_min(least)?.f_masked_fill_(&is_over, 0)?;
    if to == DType::U64 {
        inside = inside.f_sub_scalar(end)?.f_where_self(&inside.f_ge(end / 2.0)?, &inside)?;
    }
    Ok(inside.f_to_kind(kind(to))?.f_masked_fill_(&is_over, greatest(to) as i64)?)
}

fn uint64_to_float(x: &tch::Tensor, to: DType) -> Result<tch::Tensor> {
    let float = if matches!(to, DType::F64 | DType::C64) { Kind::Double } else { Kind::Float };
    // Half of the value fits int64. It keeps the lowest bit, which decides ties in rounding.
    let half = x
        .f_bitwise_right_shift_tensor_scalar(1)?
        .f_bitwise_and(i64::MAX)?
        .f_bitwise_or_tensor(&x.f_bitwise_and(1)?)?;
    let large = half.f_to_kind(float)?.f_mul_scalar(2)?;
    Ok(large.f_where_self(&x.f_lt(0)?, &x.f_to_kind(float)?)?.f_to_kind(kind(to))?)
}
