//! One report from those of a job's shards.

use wcflow_core::{Report, Span};

/// The spans kept of all shards together.
const MAX_SPANS: usize = 200_000;

/// Adds up runs of one graph as if they had begun together, each on workers of its own.
pub fn merged<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Report {
    let mut reports = reports.into_iter();
    let mut sum = Report { share: None, ..reports.next().cloned().unwrap_or_default() };
    let mut room = MAX_SPANS;
    for report in reports {
        let offset = sum.threads;
        let mut extend = |to: &mut Vec<Span>, spans: &[Span]| {
            let moved = |span: &Span| Span { worker: span.worker + offset, ..*span };
            to.extend(spans.iter().take(room).map(moved));
            room = room.saturating_sub(spans.len());
        };
        sum.wall_s = sum.wall_s.max(report.wall_s);
        sum.startup_wall_s = sum.startup_wall_s.max(report.startup_wall_s);
        sum.peak_rss_bytes = sum.peak_rss_bytes.max(report.peak_rss_bytes);
        sum.core_s += report.core_s;
        sum.startup_core_s += report.startup_core_s;
        sum.threads += report.threads;
        for (sum, node) in sum.nodes.iter_mut().zip(&report.nodes) {
            // One shard's chain is the job's, unless that shard had nothing to do.
            if sum.calls == 0 || node.calls > 0 && node.kernel.as_deref() == Some("chain") {
                sum.kernel.clone_from(&node.kernel);
            }
            sum.calls += node.calls;
            sum.wall_s += node.wall_s;
            sum.core_s += node.core_s;
            sum.slowest_s = sum.slowest_s.max(node.slowest_s);
            sum.starved_s += node.starved_s;
            sum.blocked_s += node.blocked_s;
            if let Some(wait) = node.gil_wait_s {
                *sum.gil_wait_s.get_or_insert_default() += wait;
            }
            sum.host_reads += node.host_reads;
            sum.device_ops += node.device_ops;
            sum.bytes_in += node.bytes_in;
            sum.bytes_out += node.bytes_out;
            extend(&mut sum.spans, &node.spans);
        }
        for (sum, component) in sum.components.iter_mut().zip(&report.components) {
            sum.wall_s += component.wall_s;
            sum.core_s += component.core_s;
            extend(&mut sum.spans, &component.spans);
        }
        for own in &report.transfers {
            let same = sum.transfers.iter_mut().find(|other| {
                (&other.node, other.port, &other.from, &other.to)
                    == (&own.node, own.port, &own.from, &own.to)
            });
            match same {
                Some(sum) => {
                    sum.count += own.count;
                    sum.bytes += own.bytes;
                    sum.wall_s += own.wall_s;
                }
                None => sum.transfers.push(own.clone()),
            }
        }
    }
    sum
}
