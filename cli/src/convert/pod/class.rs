//! Requests for an AcceleratorClass, for which the controller makes the claims.

use polydra_api::placement::{MARKER_TEMPLATE, REQUEST_NAME, Request, class_of_resource};

use super::allotment;
use super::demand::Demand;
use crate::convert::template::claim_name;
use crate::manifest::{
    ContainerIndex, Pod, gate, has_other_request, is_queued, lists_images, refuse_choices,
    resources, use_claim,
};
use crate::yaml::{Diagnostic, Value};

/// Gives the pod requests of `class` for `demands`, which are all for one resource.
pub fn add_claims(
    object: &mut Value,
    pod: &Pod,
    demands: &[&Demand],
    class: &str,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Diagnostic> {
    let Some(Demand { offer, offset, .. }) = demands.first() else { return Ok(()) };
    if is_queued(object, pod) {
        let text = "Kueue counts devices by their template; use polydra claim --into, which \
                    writes one for a class";
        return Err(Diagnostic::at(*offset, text));
    }
    let class_limit = ContainerIndex::all(pod.spec(object))
        .flat_map(|(_, written)| resources(written))
        .find(|(name, _)| class_of_resource(name).is_some());
    if let Some((name, limit)) = class_limit {
        let text =
            format!("{name}: a pod cannot mix this with requests; give each container this limit");
        return Err(Diagnostic::at(limit.offset, text));
    }
    refuse_choices(object, pod, offer)?;
    let mut request = Request { accelerator_class: class.into(), ..Request::default() };
    if !demands.iter().all(|demand| lists_images(object, pod, demand.container)) {
        let runtime = offer.runtime();
        request.limits.runtime = Some(runtime.into());
        let text = format!(
            "the request is limited to the runtime {runtime}, like the image. To use other \
             hardware, give the image as BY-ACCELERATOR, and list one for each in the annotation \
             image.polydra.dev/CONTAINER"
        );
        warnings.push(Diagnostic::at(*offset, text));
    }
    // A container's devices are a connected set only if they come from one claim.
    for allotment in allotment::in_one_claim(demands, warnings)? {
        warnings.extend(allotment.stall_warning());
        let request = Request { count: allotment.count, ..request.clone() };
        let is_reserved = |name: &str| has_other_request(object, pod, name, &request);
        let name = claim_name(pod.spec(object), REQUEST_NAME, is_reserved);
        use_claim(object.make(&pod.path)?, &name, MARKER_TEMPLATE, &allotment.containers)?;
        gate(object, pod, &name, &request)?;
    }
    Ok(())
}
