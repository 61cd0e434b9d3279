"""Test a simulated 30-state cohort that has a hidden confounder, and print the summary."""

import mechtest

data = mechtest.simulate.cohort(confounded=True).data
res = mechtest.fit("dose ~ age + sex + bmi", "sbp ~ dose + age + sex + bmi", data, env="state")
print(res.summary())
