//! The Trace Event format, for Perfetto and chrome://tracing.

use serde_json::{Value, json};
use wcflow_core::{Report, Span};

/// One track per node, so that nothing overlaps even where calls have been joined.
pub fn trace(report: &Report) -> Value {
    let loads = report
        .components
        .iter()
        .map(|load| (format!("load {}:{}", load.kind, load.name), "cpu", &load.spans));
    let tracks =
        loads.chain(report.nodes.iter().map(|node| (node.id(), node.device.as_str(), &node.spans)));
    let mut events = Vec::new();
    for (track, (name, device, spans)) in tracks.enumerate() {
        events.push(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": track + 1, "args": {"name": name}}));
        events.extend(spans.iter().map(|&Span { start_us, end_us, worker, calls }| {
            json!({
                "ph": "X", "name": name, "cat": device, "pid": 1, "tid": track + 1,
                "ts": start_us, "dur": end_us.saturating_sub(start_us),
                "args": {"worker": worker, "calls": calls},
            })
        }));
    }
    json!({"displayTimeUnit": "ms", "traceEvents": events})
}
