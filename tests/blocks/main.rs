//! No result depends on the size of blocks or on the number of shards.

mod chain;
mod links;
mod own_nodes;
mod source;

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use wcflow::prelude::*;
use wcflow_core::c64;

use crate::chain::{Chain, Rng};
use crate::source::TOTAL;

/// Equal but for rounding, which in products and transforms may depend on the neighbouring rows.
#[track_caller]
fn assert_close(got: &Array, want: &Array, case: &str) {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{case}");
    let [got, want] = [got, want].map(|array| {
        let wide = Context::standalone(1, |cx| array.clone().cast(DType::C64, cx)).unwrap();
        wide.as_slice::<c64>().unwrap().to_vec()
    });
    let sizes = want.iter().map(|z| z.norm()).filter(|size| size.is_finite());
    let tolerance = 1e-5 * sizes.fold(0.0, f64::max);
    for (got, want) in got.into_iter().zip(want) {
        let close = got == want || (got - want).norm() <= tolerance;
        assert!(close || (got.is_nan() && want.is_nan()), "{got} is not {want}: {case}");
    }
}

/// Every type that takes a tensor or a set and gives one.
fn array_nodes() -> BTreeSet<&'static str> {
    let registry = wcflow::registry();
    let is_array_node = |signature: &str| {
        let ends = signature.split_once(" -> ");
        ends.is_some_and(|(takes, gives)| {
            takes.starts_with("tensor") && gives.starts_with("tensor")
        })
    };
    let types = registry.types().filter(|(_, own)| is_array_node(own.signature()));
    // A model needs libtorch, so `tests/python/test_blocks.py` has that node.
    types.map(|(name, _)| name).filter(|&name| name != "TensorForward").collect()
}

#[test]
fn random_chains_give_the_whole_result_in_any_blocks_and_shards() {
    let mut got_blocks = BTreeSet::new();
    let mut streamed = 0;
    let mut refused = 0;
    for seed in 0..600 {
        let mut rng = Rng::seed_from_u64(seed);
        let chain = links::random_chain(seed, &mut rng);
        got_blocks.extend(chain.got_blocks.iter().copied());
        let want = &chain.result;

        let block = rng.random_range(1..TOTAL);
        let case = format!("seed {seed}, blocks of {block}: {chain}");
        let run = chain.run(block, rng.random_range(1..4)).expect(&case);
        assert_close(&run.array, want, &case);
        if chain.mixer.is_none() {
            let blocks = TOTAL.div_ceil(block) as u64;
            let mut nodes = run.report.nodes.iter().filter(|node| node.kind != "Given");
            assert!(nodes.all(|node| node.calls == blocks), "it does not stream: {case}");
            streamed += 1;
        }

        let count = rng.random_range(1..TOTAL as u32 + 3);
        let block = rng.random_range(1..2 * TOTAL);
        let case = format!("seed {seed}, {count} shards, blocks of {block}: {chain}");
        match chain.run_in_shards(block, count) {
            Ok(got) => assert_close(&got, want, &case),
            Err(error) => {
                let mixer = chain.mixer.as_ref().unwrap_or_else(|| panic!("{error:#}: {case}"));
                let named = format!("{error:#}").starts_with(&format!("{mixer}: needs the whole"));
                assert!(named, "{error:#}: {case}");
                refused += 1;
            }
        }
    }
    assert!(streamed > 150 && refused > 150, "{streamed} streamed, {refused} were refused");
    assert_eq!(got_blocks, array_nodes());
}

#[test]
fn a_sink_takes_blocks_on_one_input_beside_a_whole_array_on_another() {
    let mut chain = Chain::new(&[TOTAL, 3], DType::F32, 0);
    let blocks = chain.tail.clone();
    chain.transform("normalize", &[]);
    let whole = chain.tail.clone();
    let outputs = [blocks, whole];
    let want = chain.run_to(&outputs, TOTAL, 1).unwrap().0;
    assert_eq!(want.len(), 2);
    assert_eq!(chain.run_to(&outputs, 2, 2).unwrap().0, want);
}
