//! A network's steps, for images of one size.

use wcflow_core::prelude::*;

use crate::convolution::{Kernel, Kernels};
use crate::layer::{Layer, Shape};
use crate::narrow::Chain;
use crate::run::Wide;

/// A wide network with fewer multiplications for each pixel is as fast in libtorch.
const MIN_WORK: usize = 2000;

/// The input, or what a layer gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image(pub usize);

pub(crate) struct Step {
    /// `None` for the input, and for a step that is left out.
    pub layer: Option<Layer>,
    pub inputs: Vec<usize>,
    pub shape: Shape,
    /// Set for a convolution.
    pub kernel: Option<Kernel>,
}

/// Takes a network's layers in the order of their calls.
pub struct Builder(Vec<Step>);

/// A network that is ready to [run](Network::run).
pub struct Network(Kind);

enum Kind {
    Narrow(Chain),
    Wide(Wide),
}

impl Network {
    /// The size of its result.
    pub fn output_shape(&self) -> Shape {
        match &self.0 {
            Kind::Narrow(chain) => chain.output_shape(),
            Kind::Wide(wide) => wide.output_shape(),
        }
    }

    /// Fills `out` with the result for one image. Both are `(channel, row, column)`.
    pub fn run(&self, input: &[f32], out: &mut [f32], cx: &Context) -> Result<()> {
        match &self.0 {
            Kind::Narrow(chain) => chain.run(input, out, cx),
            Kind::Wide(wide) => wide.run(input, out, cx)?,
        }
        Ok(())
    }
}

impl Builder {
    /// The network's input.
    pub const INPUT: Image = Image(0);

    /// For an input of this size.
    pub fn new(shape: Shape) -> Self {
        Self(vec![Step { layer: None, inputs: Vec::new(), shape, kernel: None }])
    }

    /// An image's size.
    pub fn shape(&self, image: Image) -> Shape {
        self.0[image.0].shape
    }

    /// Adds a layer, if the images suit it.
    pub fn add(&mut self, layer: Layer, inputs: &[Image]) -> Result<Image> {
        let shape = layer.shape(&Vec::from_iter(inputs.iter().map(|&image| self.shape(image))))?;
        let inputs = inputs.iter().map(|image| image.0).collect();
        self.0.push(Step { layer: Some(layer), inputs, shape, kernel: None });
        Ok(Image(self.0.len() - 1))
    }

    /// The multiplications for each pixel of the input, by the plain method.
    fn work_per_pixel(&self) -> usize {
        let pixels = |step: &Step| step.shape.height * step.shape.width;
        let work = self.0.iter().map(|step| match &step.layer {
            Some(Layer::Convolve(own)) => own.weights.len() * pixels(step),
            _ => 0,
        });
        work.sum::<usize>() / pixels(&self.0[0]).max(1)
    }

    /// How often each image is used on the way to the output. Steps off that way are left out.
    fn uses(&mut self, output: usize) -> Vec<usize> {
        let mut uses = vec![0; self.0.len()];
        uses[output] = 1;
        for (index, step) in self.0.iter_mut().enumerate().rev() {
            if uses[index] == 0 {
                step.layer = None;
                step.inputs.clear();
            }
            step.inputs.iter().for_each(|&input| uses[input] += 1);
        }
        uses
    }

    /// Has each convolution take in the norm and the rectifier that alone use its result.
    pub fn finish(mut self, output: Image, known: &mut Kernels, cx: &Context) -> Result<Network> {
        let uses = self.uses(output.0);
        let work = self.work_per_pixel();
        let mut steps = self.0;
        let mut slopes = vec![None; steps.len()];
        for index in 0..steps.len() {
            let [before] = steps[index].inputs[..] else { continue };
            let [earlier, later] = steps.get_disjoint_mut([before, index])?;
            let Some(Layer::Convolve(convolution)) = &mut earlier.layer else { continue };
            match &later.layer {
                _ if uses[before] > 1 || slopes[before].is_some() => continue,
                Some(Layer::Affine(factors)) => convolution.fold(factors),
                &Some(Layer::Rectify(slope)) => slopes[index] = Some(slope),
                _ => continue,
            }
            later.layer = earlier.layer.take();
            later.inputs = std::mem::take(&mut earlier.inputs);
        }
        if let Some(chain) = Chain::take(&mut steps, &slopes, output.0) {
            return Ok(Network(Kind::Narrow(chain)));
        }
        ensure!(work >= MIN_WORK, "it is small");
        for (step, slope) in steps.iter_mut().zip(slopes) {
            if let Some(Layer::Convolve(convolution)) = &mut step.layer {
                step.kernel = Some(convolution.prepare(slope, known, cx)?);
            }
        }
        Ok(Network(Kind::Wide(Wide { steps, output: output.0 })))
    }
}
