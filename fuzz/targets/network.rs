//! Association PDUs, DIMSE commands, Storage Commitment reports and file meta groups.
#![no_main]

mod entry;

fn run(input: &[u8]) {
    fimbria_net::parse_untrusted(input);
}
