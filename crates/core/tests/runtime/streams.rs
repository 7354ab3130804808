//! Order, termination and bounded memory.

use std::sync::atomic::Ordering::SeqCst;

use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::nodes::{Sketch, log};

#[test]
fn random_graphs_neither_hang_nor_reorder() {
    let mut failures = 0;
    for seed in 0..300 {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed);
        let count = rng.random_range(0..12u64);
        let sources = rng.random_range(1..3);
        let size = rng.random_range(3..14);
        let names: Vec<_> = (0..size).map(|index| format!("n{index}")).collect();
        let faulty = rng.random_bool(0.4).then(|| rng.random_range(0..size)).filter(|_| count > 0);
        let mut sketch = Sketch::new(format!("random {seed}")).with(json!({"type": "Semaphore"}));
        // Item `k` of a node is `k` times its number of paths from the sources.
        let mut paths = Vec::new();
        let mut used = vec![false; size];
        for index in 0..size {
            let inputs = if index < sources { 0 } else { rng.random_range(1..4) };
            let from: Vec<_> = (0..inputs).map(|_| rng.random_range(0..index)).collect();
            from.iter().for_each(|&tail| used[tail] = true);
            paths.push(from.iter().map(|&tail| paths[tail]).sum::<u64>().max(1));
            let mut keys = json!({
                "count": count,
                "sleep_us": if rng.random_bool(0.2) { 300 } else { 0 },
                "hold": if inputs > 0 && rng.random_bool(0.3) { rng.random_range(2..15) } else { 0 },
                "alone": rng.random_bool(0.1),
                "semaphore": if rng.random_bool(0.2) { "Semaphore" } else { "" },
            });
            if faulty == Some(index) {
                keys[if rng.random() { "fail_at" } else { "panic_at" }] =
                    rng.random_range(0..count).into();
            }
            sketch = sketch.step(
                &names[index],
                &from.iter().map(|&tail| &*names[tail]).collect::<Vec<_>>(),
                keys,
            );
        }
        for name in names.iter().zip(used).filter(|(_, used)| !used).map(|(name, _)| name) {
            sketch = sketch.sink(&format!("{name}_sink"), &[name]);
        }

        let (_, outcome) = sketch.run(rng.random_range(1..6));
        match faulty {
            None => outcome.unwrap(),
            Some(index) => {
                let error = outcome.unwrap_err();
                assert!(
                    error.starts_with(&format!("Step:n{index}: ")) && error.ends_with("as planned"),
                    "{error}"
                );
                failures += 1;
            }
        }
        for (name, paths) in names.iter().zip(paths) {
            let (got, all): (_, Vec<_>) =
                (sketch.received(name), (1..=count).map(|k| k * paths).collect());
            assert!(
                all.starts_with(&got) && (faulty.is_some() || got == all),
                "seed {seed}, {name}: {got:?}"
            );
        }
    }
    assert!(failures > 50);
}

#[test]
fn an_edge_that_skips_the_whole_depth_keeps_few_items_alive() {
    let mut sketch = Sketch::new("bypass").step("0", &[], json!({"count": 2000}));
    for depth in 1..30 {
        sketch = sketch.step(&depth.to_string(), &[&(depth - 1).to_string()], json!({}));
    }
    let sketch = sketch.sink("end", &["0", "29"]);
    sketch.run(3).1.unwrap();
    assert_eq!(sketch.received("end"), (1..=2000).map(|k| 2 * k).collect::<Vec<_>>());
    assert!(log("bypass").most_alive.load(SeqCst) < 12);
}

#[test]
fn a_branch_that_holds_items_back_grows_only_the_queue_beside_it() {
    let sketch = Sketch::new("holding")
        .step("source", &[], json!({"count": 1000}))
        .step("other", &[], json!({"count": 1000}))
        .step("batch", &["source"], json!({"hold": 10}))
        .sink("end", &["other", "source", "batch"]);
    sketch.run(2).1.unwrap();
    assert_eq!(sketch.received("end").len(), 1000);
    assert!(log("holding").most_alive.load(SeqCst) < 40);
}

#[test]
fn a_constant_serves_the_whole_stream() {
    let run = |constants: u64| {
        let sketch = Sketch::new(format!("constant {constants}"))
            .step("stream", &[], json!({"count": 3}))
            .step("fixed", &[], json!({"count": constants}))
            .step("end", &["stream", "fixed"], json!({"outputs": 0, "constant": 1}));
        sketch.run(2).1.map(|()| sketch.received("end"))
    };
    assert_eq!(run(1), Ok(vec![2, 3, 4]));
    assert!(run(0).unwrap_err().contains("Step:end: input 1 has ended"));
    assert!(run(2).unwrap_err().contains("Step:end: input 1 takes one item"));
}

#[test]
fn streams_of_unequal_length_are_an_error() {
    let sketch = Sketch::new("unequal")
        .step("short", &[], json!({"count": 2}))
        .step("long", &[], json!({"count": 9}))
        .sink("end", &["short", "long"]);
    assert_eq!(
        sketch.run(2).1.unwrap_err(),
        "Step:end: input 0 has ended, but input 1 has more items"
    );
}

#[test]
fn components_load_first_whatever_their_place_in_the_list() {
    let sketch = Sketch::new("tables")
        .step("source", &[], json!({"count": 1, "table": "Table:a:b"}))
        .sink("end", &["source"])
        .with(json!({"type": "Table", "name": "a:b", "data": {"value": 10, "plus": "Table"}}))
        .with(json!({"type": "Table", "data": {"value": 100.0}}));
    sketch.run(4).1.unwrap();
    assert_eq!(sketch.received("end"), [111]);
}

#[test]
fn a_listed_semaphore_limits_calls_and_threads_do_too() {
    for (concurrency, threads) in [(2, 8), (8, 2)] {
        let name = format!("semaphore {concurrency}");
        let keys = json!({"count": 5, "sleep_us": 500, "meet": 2, "semaphore": "Semaphore:s"});
        let mut sketch = Sketch::new(&name)
            .with(json!({"type": "Semaphore", "name": "s", "data": {"concurrency": concurrency}}));
        for source in ["a", "b", "c", "d"] {
            sketch = sketch.step(source, &[], keys.clone());
        }
        let sketch = sketch.step(
            "end",
            &["a", "b", "c", "d"],
            json!({"outputs": 0, "semaphore": "Semaphore:s"}),
        );
        sketch.run(threads).1.unwrap();
        assert_eq!(log(&name).most_inside.load(SeqCst), 2);
    }
}
