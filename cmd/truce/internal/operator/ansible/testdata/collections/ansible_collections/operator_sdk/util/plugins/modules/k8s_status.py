"""Makes the requests of operator_sdk.util.k8s_status, for tests."""

from ansible.module_utils.basic import AnsibleModule
from kubernetes import config, dynamic

module = AnsibleModule(argument_spec=dict(
    api_version={}, kind={}, name={}, namespace={},
    status=dict(type="dict", default={}),
    conditions=dict(type="list", default=[]),
    replace=dict(type="bool", default=False),
))
given = module.params
resource = dynamic.DynamicClient(config.new_client_from_config()).resources.get(api_version=given["api_version"], kind=given["kind"])
obj = resource.get(name=given["name"], namespace=given["namespace"]).to_dict()

before = obj.get("status", {})
by_type = {c["type"]: c for c in before.get("conditions", []) + given["conditions"]}
obj["status"] = given["status"] if given["replace"] else dict(before, conditions=list(by_type.values()), **given["status"])
if obj["status"] == before:
    module.exit_json(changed=False)
try:
    # The body has the version that was read, and there is no second attempt.
    if given["replace"]:
        resource.status.replace(body=obj)
    else:
        resource.status.patch(body=obj, content_type="application/merge-patch+json")
except dynamic.exceptions.DynamicApiError as error:
    module.fail_json(msg=error.summary())
module.exit_json(changed=True)
