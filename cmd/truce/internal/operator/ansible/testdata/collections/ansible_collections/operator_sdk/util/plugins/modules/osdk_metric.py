"""Makes the request of operator_sdk.util.osdk_metric, for tests."""

import json

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.urls import open_url

module = AnsibleModule(argument_spec=dict(
    name={}, description={}, address=dict(required=True),
    counter=dict(type="dict", options=dict(increment=dict(type="bool"), add=dict(type="float"))),
))
address = module.params.pop("address")
open_url(address, data=json.dumps(module.params), use_proxy=False)
module.exit_json(changed=True)
