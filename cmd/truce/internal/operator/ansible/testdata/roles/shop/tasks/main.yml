- name: Check the variables
  ansible.builtin.assert:
    that:
      - ansible_operator_meta.name == "a"
      - egress_ips[0].url_path == "/"
      - _test_example_com_shop_spec.egressIPs[0].URLPath == "/"
      - _test_example_com_shop.kind == "Shop"
      - winner == "the watch"
      - from_watch | int == 42
      - lookalikes | reject("string") | list == []
      - huge is float
      - nothing is none
      - lookup("kubernetes.core.k8s", kind="Namespace", resource_name=ansible_operator_meta.namespace).kind == "Namespace"

- name: Keep a variable's name
  ansible.builtin.set_fact:
    kept_name: "{{ vars.keys() | select('match', 'named') | first }}"

- name: Store the resource's text
  kubernetes.core.k8s:
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: text, namespace: "{{ ansible_operator_meta.namespace }}"}
      data:
        spec: "{{ greeting }}"
        raw: "{{ _test_example_com_shop_spec.greeting }}"
        whole: "{{ _test_example_com_shop.metadata.annotations.note }}"
        through: "{{ indirect }}"
        key: "{{ keyed | list | first }}"
        name: "{{ kept_name }}"
        decoded: "{{ encoded | b64decode }}"
        vault: "{{ _test_example_com_shop_spec.wrapped['__ansible_vault'] }}"

- name: Apply on the server
  kubernetes.core.k8s:
    apply: true
    server_side_apply: {field_manager: shop}
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: applied, namespace: "{{ ansible_operator_meta.namespace }}"}

- name: Replace status
  operator_sdk.util.k8s_status:
    <<: &shop
      api_version: test.example.com/v1
      kind: Shop
      name: "{{ ansible_operator_meta.name }}"
      namespace: "{{ ansible_operator_meta.namespace }}"
    replace: true
    status: {first: done}

- name: Patch status straight after
  operator_sdk.util.k8s_status:
    <<: *shop
    status: {second: done}
    conditions: [{type: Stocked, status: "True"}]

- name: Count
  operator_sdk.util.osdk_metric:
    address: "{{ lookup('env', 'OSDK_METRIC_ADDRESS') }}"
    name: shop_openings
    description: How often a shop has opened.
    counter: {increment: true}

- block:
    - ansible.builtin.include_role: {name: sibling}
  rescue:
    - ansible.builtin.debug: {msg: after the rescue}

- name: Fail and be ignored
  ansible.builtin.fail: {msg: ignored}
  ignore_errors: true

- name: Print under no_log
  ansible.builtin.debug: {msg: "{{ 'hush' ~ 'hush' }}"}
  no_log: true

- name: Store a Secret
  kubernetes.core.k8s:
    definition:
      apiVersion: v1
      kind: Secret
      metadata: {name: login, namespace: "{{ ansible_operator_meta.namespace }}"}
      stringData: &login {password: "{{ 'hush' ~ 'hush' }}-é"}

- name: Print it
  ansible.builtin.debug: {msg: *login}
