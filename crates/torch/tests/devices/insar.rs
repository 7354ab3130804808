//! The InSAR device kernels beside the host's.

#[path = "../../../insar/tests/kernels/random.rs"]
mod random;

use random::{at, close, offset_block, rng, stack_block};
use wcflow_core::prelude::*;
use wcflow_core::{Backend, Data};
use wcflow_insar::inversion::invert;
use wcflow_insar::mask::mask;
use wcflow_torch::fused::Choice;
use wcflow_torch::kernels::insar::{InsarMask, Inversion};

use crate::harness::{CHOICES, backend, call, target};

/// A new node's layers for one block, and its operations and host reads.
fn on_device<N: Map + Default>(mut block: N::In, choice: Choice) -> (Vec<Array>, (u64, u64)) {
    let torch = backend(choice);
    for layer in block.tensors_mut() {
        *layer = torch.upload(layer.host().unwrap(), target()).unwrap().into();
    }
    let (mut out, work) = call(&torch, |cx| N::default().map(block.clone(), cx));
    let download = |layer: &Tensor| torch.download(layer.on_device().unwrap()).unwrap();
    (out.tensors_mut().iter().map(download).collect(), work)
}

#[test]
fn the_mask_has_the_hosts_bits_and_reads_nothing_back() {
    let mut rng = rng(3);
    for trial in 0..60 {
        let block = offset_block(&mut rng);
        let want = Context::standalone(1, |cx| mask(&block, cx)).unwrap();
        for (choice, most) in CHOICES.into_iter().zip([300, 30]) {
            let (got, (operations, reads)) = on_device::<InsarMask>(block.clone(), choice);
            assert!(got[0] == want, "{trial}, {choice:?}");
            assert!(operations < most && reads == 0, "{operations} operations, {reads} reads");
        }
    }
}

#[test]
fn the_inversion_agrees_with_the_host() {
    for seed in 0..150 {
        let block = stack_block(&mut rng(seed), 21);
        let want = Context::standalone(1, |cx| invert(&block, cx)).unwrap();
        let each_way = CHOICES.map(|choice| on_device::<Inversion>(block.clone(), choice).0);
        for (got, want) in each_way.iter().flat_map(|got| got.iter().zip(&want)) {
            assert_eq!(got.shape(), want.shape());
            for pixel in 0..42 {
                let got = at(got, pixel, 42);
                let want = at(want, pixel, 42);
                assert!(close(&got, &want), "seed {seed}, pixel {pixel}: {got:?} {want:?}");
            }
        }
    }
}

#[test]
fn the_inversions_work_does_not_grow_with_the_pixels() {
    for (seed, choice) in (0..20).zip(CHOICES.into_iter().cycle()) {
        let [few, many] = [50, 1000]
            .map(|width| on_device::<Inversion>(stack_block(&mut rng(seed), width), choice).1);
        // More pixels may hold one near the cut-off, which takes a few steps and a read.
        assert!(few.0 > 0 && many.0 < few.0 + 50 && many.1 <= 2, "{seed}: {few:?} {many:?}");
    }
}
