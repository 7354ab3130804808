//! Runs two jobs in this process.

use wcflow::{Event, Events, Job};

fn main() -> wcflow::prelude::Result<()> {
    let session = wcflow::session();
    for seed in 0..2 {
        let job = Job::new("simulate.jsonnet")
            .argument("seed", seed.to_string())
            .argument("output", format!("adc-{seed}.npz"));
        let events = Events::new(|event| {
            if let Event::Warning(text) = event {
                eprintln!("warning: {text}");
            }
        });
        let report = session.run(session.prepare(&job)?, events)?;
        println!("seed {seed} took {:.2} s", report.wall_s);
    }
    Ok(())
}
