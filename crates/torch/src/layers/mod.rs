//! Finds the layers that a TorchScript model calls, so that `wcflow-network` can run it.

mod operators;

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};

use operators::Call;
use tch::CModule;
use wcflow_array::all_finite;
use wcflow_core::prelude::*;
use wcflow_core::{catch_panic, vectorized};
use wcflow_network::{Builder, Image, Kernels, Network, Shape};

use crate::script::pointer;

/// What an operator gives.
#[repr(C)]
struct Answer {
    image: i64,
    shape: [i64; 3],
}

type Listener = unsafe extern "C" fn(
    &mut Recording,
    *const c_char,
    *const c_char,
    *const *mut c_void,
    &mut Answer,
) -> bool;

unsafe extern "C" {
    #[allow(improper_ctypes)]
    fn wcflow_record_layers(
        module: *mut c_void,
        shape: &[i64; 4],
        listener: Listener,
        context: &mut Recording,
    ) -> i64;
}

struct Recording {
    builder: Builder,
    /// Why the model cannot be run here.
    refusal: Option<anyhow::Error>,
}

/// # Safety
/// The texts must be C strings, and `constants` must have every tensor that `arguments` names.
unsafe extern "C" fn listen(
    recording: &mut Recording,
    name: *const c_char,
    arguments: *const c_char,
    constants: *const *mut c_void,
    answer: &mut Answer,
) -> bool {
    // SAFETY: the caller's promise.
    let [name, arguments] =
        [name, arguments].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    // SAFETY: likewise.
    let constant =
        |index| unsafe { tch::Tensor::clone_from_ptr(constants.add(index).read().cast()) };
    let builder = &mut recording.builder;
    let add = || {
        Call { arguments: serde_json::from_str(&arguments)?, constant: &constant }
            .add_to(builder, &name)
    };
    match catch_panic(add) {
        Ok(image) => {
            let Shape { channels, height, width } = builder.shape(image);
            *answer = Answer {
                image: image.0 as i64,
                shape: [channels, height, width].map(|len| len as i64),
            };
        }
        Err(error) => recording.refusal = Some(error.context(name.into_owned())),
    }
    recording.refusal.is_none()
}

/// One model's networks, by the shape of their input. `None` leaves a shape to libtorch.
#[derive(Default)]
pub(crate) struct Networks {
    by_shape: HashMap<[usize; 4], Option<Network>>,
    kernels: Kernels,
}

impl Networks {
    fn record(&mut self, module: &CModule, shape: [usize; 4], cx: &Context) -> Result<Network> {
        let [_, channels, height, width] = shape;
        let mut recording =
            Recording { builder: Builder::new(Shape { channels, height, width }), refusal: None };
        // SAFETY: the module is live, and the listener takes the context that it is given.
        let output = unsafe {
            wcflow_record_layers(
                pointer(module),
                &shape.map(|len| len as i64),
                listen,
                &mut recording,
            )
        };
        recording.refusal.map_or(Ok(()), Err)?;
        let output = Image(output.try_into().context("it does not give an image of its input")?);
        recording.builder.finish(output, &mut self.kernels, cx)
    }

    /// The model's result for a batch of images, unless it is for libtorch to work out.
    pub fn run(
        &mut self,
        module: &CModule,
        images: &tch::Tensor,
        cx: &Context,
    ) -> Result<Option<tch::Tensor>> {
        let Ok(shape) = <[usize; 4]>::try_from(crate::convert::shape_of(images)) else {
            return Ok(None);
        };
        if images.kind() != tch::Kind::Float
            || images.device() != tch::Device::Cpu
            || shape.contains(&0)
        {
            return Ok(None);
        }
        if !self.by_shape.contains_key(&shape) {
            let network = self.record(module, shape, cx);
            let network = network.inspect_err(|cause| {
                tracing::info!("{}: libtorch runs the model: {cause:#}", cx.label())
            });
            self.by_shape.insert(shape, network.ok());
        }
        let Some(network) = &self.by_shape[&shape] else { return Ok(None) };
        let images = images.f_contiguous()?;
        // SAFETY: the tensor is on the host, holds so many float32 in order, and outlives the slice.
        let input = unsafe { std::slice::from_raw_parts(images.data_ptr().cast(), images.numel()) };
        // Winograd's method would spread such a value over its tile.
        if !vectorized(
            #[inline(always)]
            || all_finite(input),
        ) {
            return Ok(None);
        }
        let Shape { channels, height, width } = network.output_shape();
        let mut output = Array::blank(DType::F32, &[shape[0], channels, height, width])?;
        let inputs = input.chunks(input.len() / shape[0]);
        for (input, out) in
            inputs.zip(output.make_mut::<f32>()?.chunks_mut(channels * height * width))
        {
            network.run(input, out, cx)?;
        }
        crate::convert::give(output).map(Some)
    }
}
