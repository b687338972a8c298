//! The data sets of the Storage Commitment Push Model (PS3.4 J.3).

use std::io;

use dicom_dictionary_std::{tags, uids};
use fimbria_formats::dicom::encoding::ITEM;

use super::command::Command;
use super::link::Link;
use super::negotiation::Context;
use crate::elements::{Elements, Vr, implicit};
use crate::{CommitmentReport, Failure, Reference, Status};

/// Room for 100,000 instances.
const MAX_REPORT_BYTES: usize = 16 << 20;

/// The Action Information of a request, in Implicit VR Little Endian.
pub fn encode_request(transaction_uid: &str, instances: &[Reference]) -> Vec<u8> {
    let item = |instance: &Reference| {
        let class = implicit(tags::REFERENCED_SOP_CLASS_UID, &instance.sop_class_uid);
        let instance = implicit(tags::REFERENCED_SOP_INSTANCE_UID, &instance.sop_instance_uid);
        implicit(ITEM, [class, instance].concat())
    };
    let items: Vec<u8> = instances.iter().flat_map(item).collect();
    let sequence = implicit(tags::REFERENCED_SOP_SEQUENCE, items);
    [implicit(tags::TRANSACTION_UID, transaction_uid), sequence].concat()
}

/// Reads the Event Information that follows an N-EVENT-REPORT request.
pub fn receive_report(
    link: &mut Link,
    context: &Context,
    request: &Command,
) -> io::Result<Result<CommitmentReport, Failure>> {
    let bytes = link.collect_data_set(context.id, request, MAX_REPORT_BYTES)?;
    let is_implicit = context.transfer_syntax_uid == uids::IMPLICIT_VR_LITTLE_ENDIAN;
    let report = parse_report(&bytes, if is_implicit { Vr::Implicit } else { Vr::Explicit });
    let malformed = || Failure::new(Status::INVALID_ARGUMENT_VALUE, "the report is malformed");
    Ok(report.ok_or_else(malformed))
}

pub fn parse_report(bytes: &[u8], vr: Vr) -> Option<CommitmentReport> {
    let report = Some(Elements::new(bytes, vr)).filter(|report| report.is_whole())?;
    let reference = |item: Elements| {
        Some(Reference {
            sop_class_uid: item.uid(tags::REFERENCED_SOP_CLASS_UID)?,
            sop_instance_uid: item.uid(tags::REFERENCED_SOP_INSTANCE_UID)?,
        })
    };
    let failure = |item: Elements| {
        let reason = item.u16(tags::FAILURE_REASON).map_or(Status::PROCESSING_FAILURE, Status);
        Some((reference(item)?, reason))
    };
    let committed = report.items(tags::REFERENCED_SOP_SEQUENCE)?.into_iter().map(reference);
    let failed = report.items(tags::FAILED_SOP_SEQUENCE)?.into_iter().map(failure);
    Some(CommitmentReport {
        transaction_uid: report.uid(tags::TRANSACTION_UID)?,
        committed: committed.collect::<Option<_>>()?,
        failed: failed.collect::<Option<_>>()?,
    })
}
