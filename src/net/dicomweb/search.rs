//! QIDO-RS (PS3.18 10.6) for instances, a page at a time.

use std::collections::HashSet;
use std::io;

use hyper::{Request, StatusCode, header};
use serde_json::{Map, Value};

use super::http::DICOM_JSON;
use super::peer::{AskError, Peer, collect};
use super::retrieve::checked;

const PAGE_SIZE: usize = 500;
/// For a service that ignores `limit`: about 50,000 instances.
const MAX_PAGE_BYTES: usize = 64 << 20;
const MAX_INSTANCES: usize = 5_000_000;
const A_LIST: &str = "a list of instances in application/dicom+json";

const SOP_CLASS_UID: &str = "00080016";
const SOP_INSTANCE_UID: &str = "00080018";
const MODALITY: &str = "00080060";
const MANUFACTURER: &str = "00080070";
const STUDY_INSTANCE_UID: &str = "0020000D";
const SERIES_INSTANCE_UID: &str = "0020000E";

/// An instance as a service lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub study_uid: String,
    pub series_uid: String,
    pub sop_instance_uid: String,
    pub sop_class_uid: Option<String>,
    pub manufacturer: Option<String>,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub instances: Vec<Listed>,
    /// A clause on why there may be more.
    pub doubt: Option<String>,
}

impl Peer {
    /// A service may ignore either key, so the answer can hold other instances too.
    pub fn search_class(
        &self,
        sop_class_uid: &str,
        manufacturer: Option<&str>,
    ) -> Result<Listing, AskError> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair(SOP_CLASS_UID, sop_class_uid);
        query.extend_pairs(manufacturer.map(|name| (MANUFACTURER, name)));
        query.append_pair("includefield", MANUFACTURER);
        self.all_pages(&format!("instances?{}&", query.finish()), ("", ""))
    }

    pub fn search_series(&self, study_uid: &str, series_uid: &str) -> Result<Listing, AskError> {
        let (study, series) = (checked(study_uid)?, checked(series_uid)?);
        self.all_pages(&format!("studies/{study}/series/{series}/instances?"), (study, series))
    }

    /// The instance that follows `offset` others, of that modality or of any.
    pub fn instance_after(
        &self,
        offset: usize,
        modality: Option<&str>,
    ) -> Result<Option<Listed>, AskError> {
        let key = modality.map(|term| format!("{MODALITY}={term}&")).unwrap_or_default();
        let (page, _) = self.page(&format!("instances?{key}"), offset, 1)?;
        page.first().map(|it| listed(it, ("", "")).ok_or(AskError::Malformed(A_LIST))).transpose()
    }

    /// Only an empty page ends the list, since a service may give fewer than it is asked for.
    /// `within` is the study and the series that the resource names.
    fn all_pages(&self, resource: &str, within: (&str, &str)) -> Result<Listing, AskError> {
        let (mut listing, mut seen, mut offset) = (Listing::default(), HashSet::new(), 0);
        loop {
            let (page, says_more) = self.page(resource, offset, PAGE_SIZE)?;
            let (known, page_length) = (seen.len(), page.len());
            for attributes in page {
                let listed = listed(&attributes, within).ok_or(AskError::Malformed(A_LIST))?;
                if !seen.insert(listed.sop_instance_uid.clone()) {
                    let uid = &listed.sop_instance_uid;
                    listing.doubt = Some(format!(
                        "it lists {uid:?} twice, so it holds two copies, or its pages shift"
                    ));
                    continue;
                }
                listing.instances.push(listed);
            }
            offset += page_length;
            let doubt = match page_length {
                0 if says_more => {
                    format!("it says that more than {offset} match, but lists no more")
                }
                0 => return Ok(listing),
                _ if seen.len() == known => "it repeats a page when asked for the next".into(),
                _ if offset > MAX_INSTANCES => format!("it lists over {MAX_INSTANCES} instances"),
                _ => continue,
            };
            return Ok(Listing { doubt: Some(doubt), ..listing });
        }
    }

    /// With whether the service warns of further results (PS3.18 8.3.4.4.1).
    fn page(
        &self,
        resource: &str,
        offset: usize,
        limit: usize,
    ) -> Result<(Vec<Map<String, Value>>, bool), AskError> {
        let resource = format!("{resource}limit={limit}&offset={offset}");
        let request = Request::get("/").header(header::ACCEPT, DICOM_JSON);
        let response =
            self.call(&resource, request, io::empty(), |it| collect(it, MAX_PAGE_BYTES))?;
        let warnings = response.headers().get_all(header::WARNING).into_iter();
        let says_more = warnings.filter_map(|warning| warning.to_str().ok()).any(|warning| {
            warning.contains("additional results") && !warning.contains(" 0 additional")
        });
        match response.status() {
            StatusCode::NO_CONTENT => Ok((Vec::new(), says_more)),
            StatusCode::OK => serde_json::from_slice(response.body())
                .map(|page| (page, says_more))
                .map_err(|_| AskError::Malformed(A_LIST)),
            status => Err(AskError::Status(status)),
        }
    }
}

fn listed(attributes: &Map<String, Value>, (study, series): (&str, &str)) -> Option<Listed> {
    let text = |tag: &str| {
        let attribute = attributes.get(tag).or_else(|| attributes.get(&tag.to_lowercase()))?;
        let text = attribute["Value"][0].as_str()?.trim_matches([' ', '\0']);
        (!text.is_empty()).then(|| text.to_owned())
    };
    let or_named = |tag, named: &str| text(tag).or((!named.is_empty()).then(|| named.into()));
    Some(Listed {
        study_uid: or_named(STUDY_INSTANCE_UID, study)?,
        series_uid: or_named(SERIES_INSTANCE_UID, series)?,
        sop_instance_uid: text(SOP_INSTANCE_UID)?,
        sop_class_uid: text(SOP_CLASS_UID),
        manufacturer: text(MANUFACTURER),
    })
}
