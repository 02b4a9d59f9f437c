"""Gives the result of operator_sdk.util.requeue_after, for tests."""

from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule(argument_spec=dict(time=dict(required=True)))
module.exit_json(period=module.params["time"])
