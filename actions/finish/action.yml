name: remote-child finish
description: End the processes started since a remote-child gate, and report the job's end to the parent.

inputs:
  status:
    description: "`success`, `failure` or `cancelled`."
    default: ${{ job.status }}
  summary:
    description: A text for the parent, such as the agent's final answer.

outputs:
  state:
    description: "`completed`, `error` or `cancelled`. Empty if no gate was passed."
    value: ${{ steps.finish.outputs.state }}

runs:
  using: composite
  steps:
    - id: finish
      shell: sh
      env:
        REMOTE_CHILD_STATUS: ${{ inputs.status }}
        REMOTE_CHILD_SUMMARY: ${{ inputs.summary }}
      # The gate left this program outside the checkout, so both steps are of one release.
      run: |
        [ -z "${REMOTE_CHILD_FINISH-}" ] || exec "$REMOTE_CHILD_FINISH"
        echo "No remote-child gate was passed in this job, so there is nothing to report."
