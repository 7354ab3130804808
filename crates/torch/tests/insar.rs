//! The InSAR device kernels beside the host's, on `torch-cpu` or on `WCFLOW_TEST_DEVICE`.

#[path = "../../insar/tests/kernels/random.rs"]
mod random;

use random::{at, close, offset_block, rng, stack_block};
use wcflow_core::prelude::*;
use wcflow_core::{Backend, Data, Request};
use wcflow_insar::inversion::invert;
use wcflow_insar::mask::mask;
use wcflow_torch::Torch;
use wcflow_torch::kernels::insar::{InsarMask, Inversion};

/// A new node's layers for one block, and its operations and host reads.
fn on_device<N: Map + Default>(mut block: N::In) -> (Vec<Array>, (u64, u64)) {
    let name = std::env::var("WCFLOW_TEST_DEVICE").unwrap_or("torch-cpu".into());
    let Ok(Request::Exactly(device)) = name.parse() else { panic!("{name} is no device") };
    let torch = Torch::new();
    assert!(torch.devices(device.is_gpu()).iter().any(|own| own.0 == device));
    for layer in block.tensors_mut() {
        *layer = torch.upload(layer.host().unwrap(), device).unwrap().into();
    }
    Context::standalone(1, |cx| {
        let cx = cx.on(device);
        let mut out = None;
        let mut call = || N::default().map(block.clone(), &cx).map(|made| out = Some(made));
        torch.call(&cx, &mut call).unwrap();
        let download = |layer: &Tensor| torch.download(layer.on_device().unwrap()).unwrap();
        (out.unwrap().tensors_mut().iter().map(download).collect(), cx.device_work())
    })
}

#[test]
fn the_mask_has_the_hosts_bits_and_reads_nothing_back() {
    let mut rng = rng(3);
    for trial in 0..60 {
        let block = offset_block(&mut rng);
        let want = Context::standalone(1, |cx| mask(&block, cx)).unwrap();
        let (got, (operations, reads)) = on_device::<InsarMask>(block);
        assert_eq!(got, [want], "{trial}");
        assert!(operations < 300 && reads == 0, "{operations} operations, {reads} reads");
    }
}

#[test]
fn the_inversion_agrees_with_the_host() {
    for seed in 0..150 {
        let block = stack_block(&mut rng(seed), 21);
        let want = Context::standalone(1, |cx| invert(&block, cx)).unwrap();
        for (got, want) in on_device::<Inversion>(block).0.iter().zip(&want) {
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
    for seed in 0..20 {
        let [few, many] =
            [50, 1000].map(|width| on_device::<Inversion>(stack_block(&mut rng(seed), width)).1);
        // More pixels may hold a kind that the few lack, which takes some steps of its own.
        assert!(few.0 > 0 && many.0 < 2 * few.0 && few.1 == many.1, "{seed}: {few:?} {many:?}");
    }
}
