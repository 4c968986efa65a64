# The robot's response to each expression. Names match a run's classes, ignoring case.
# The sentences for happy and sad, and standing up for sad, are those of Wu (2021).
happy:
  also: [happiness, smile, smiles, smiling, joy, joyful]
  say: You look happy. Can you share it with me?
  posture: StandInit
sad:
  also: [sadness, unhappy, cry, crying]
  say: I'll be unhappy if you're sad.
  posture: Stand
angry:
  also: [anger, mad]
  say: You look angry. Let's sit down and take a breath.
  posture: Sit
fear:
  also: [fearful, afraid, scared]
  say: Don't be afraid. I am here with you.
  posture: Crouch
surprise:
  also: [surprised]
  say: You look surprised. What happened?
  posture: Stand
disgust:
  also: [disgusted]
  say: You don't seem to like that.
  posture: Crouch
contempt:
  also: [contemptuous]
  say: You don't look convinced.
  posture: StandInit
neutral:
  also: [normal, calm, relaxed]
  say: You look calm. How is your day?
  posture: StandInit
