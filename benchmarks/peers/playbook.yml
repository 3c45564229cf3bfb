- hosts: all
  gather_facts: false
  tasks:
    - ansible.posix.synchronize:
        src: work/
        dest: "{{ home }}/work"
    - ansible.builtin.command:
        cmd: "touch {{ home }}/done-{{ item }}"
        creates: "{{ home }}/done-{{ item }}"
      loop: [0, 1, 2, 3, 4]
