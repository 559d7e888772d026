//! Turns the extended resources of one pod spec into claims.

mod allotment;
mod class;
mod demand;
mod placement;
mod vendor;

use demand::Demand;

use super::template::{Owner, Templates};
use crate::manifest::{Devices, Pod, keep_informed, nodes};
use crate::yaml::{Diagnostic, Value};

/// What a converted pod asks for.
pub enum Target<'a> {
    /// Its vendor's devices, through templates that are named after this owner.
    Templates(&'a mut Templates, Owner),
    /// Devices of this AcceleratorClass, which the controller chooses.
    Class(&'a str),
}

/// Converts a pod of `object` in place. After an error, the object and the templates may be half
/// changed.
pub fn convert(
    object: &mut Value,
    pod: &Pod,
    target: Target,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Vec<Diagnostic>> {
    let is_placed = matches!(target, Target::Class(_));
    let demands = demand::read(pod.spec(object), !is_placed, warnings)?;
    if demands.iter().all(|demand| demand.count == 0) {
        return Ok(());
    }
    replace(object, pod, target, &demands, warnings).map_err(|error| vec![error])
}

fn replace(
    object: &mut Value,
    pod: &Pod,
    mut target: Target,
    demands: &[Demand],
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Diagnostic> {
    pod.check(object, warnings)?;
    let is_placed = matches!(target, Target::Class(_));
    let asking: Vec<_> = demands.iter().filter(|demand| demand.count > 0).collect();
    let mut offers = Vec::new();
    for Demand { container, offer, count, offset, .. } in asking.iter().copied() {
        let (container, count, offset) = (*container, *count, *offset);
        let devices = Devices { container, count, offer: Some(offer), is_placed, offset };
        keep_informed(object, pod, &devices, warnings)?;
        offers.extend((!offers.contains(&offer)).then_some(offer));
    }
    for (index, offer) in offers.into_iter().enumerate() {
        let asking: Vec<_> = asking.iter().copied().filter(|other| other.offer == *offer).collect();
        match &mut target {
            Target::Templates(templates, owner) => {
                vendor::add_claims(object, pod, &asking, templates, owner, warnings)?;
            }
            Target::Class(class) if index == 0 => {
                class::add_claims(object, pod, &asking, class, warnings)?;
            }
            Target::Class(_) => {
                let text = "a job gets one kind of device from a class, and this is a second";
                let offset = asking.first().and_then(|demand| demand.offset);
                return Err(Diagnostic::at(offset, format!("{}: {text}", offer.resource)));
            }
        }
        let spec = object.make(&pod.path)?;
        for demand in demands.iter().filter(|demand| demand.offer == *offer) {
            demand.container.remove(spec, &offer.resource)?;
            if let Some(memory) = demand.memory_mib.and(offer.memory_resource()) {
                demand.container.remove(spec, memory)?;
            }
        }
    }
    let spec = pod.spec(object);
    warnings.extend(match is_placed {
        true => nodes::labels_that_narrow_a_class(spec),
        false => nodes::vendor_labels(spec, |key| {
            format!(
                "no device selector says exactly this of {key}, so it stays, and nodes must keep \
                 that label"
            )
        }),
    });
    Ok(())
}
